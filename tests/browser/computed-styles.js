// Every computed property of each element in the widget that is laid out, and of its pseudo-elements.
(root) => {
  const styles = {};
  [...root.querySelectorAll("*")].forEach((node, index) => {
    if (!node.checkVisibility() || node.closest("svg *, .ac-unseen")) return;
    for (const pseudo of ["", "::before", "::after", ...(node.placeholder ? ["::placeholder"] : [])]) {
      const style = getComputedStyle(node, pseudo);
      if (pseudo && pseudo !== "::placeholder" && style.content === "none") continue;
      const name = `${index} ${node.localName}.${node.getAttribute("class")}${pseudo}`;
      for (const property of style) styles[`${name} ${property}`] = style.getPropertyValue(property);
    }
  });
  return styles;
}
