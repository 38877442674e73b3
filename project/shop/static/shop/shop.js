// Updates parts of the page in place, since loading it again would drop the files of a message being written.

const byId = (id, root = document) => root.getElementById(id);

async function load(url, options) {
  const response = await fetch(url, { headers: { Accept: "text/html" }, ...options });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

async function refresh(id) {
  // With no connection it stays as it is.
  const fresh = await load(location.pathname).then(({ page }) => byId(id, page), () => null);
  if (fresh && fresh.textContent !== byId(id).textContent) byId(id).replaceWith(fresh);
}

function warn(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice warning", textContent: text });
  byId("notices").replaceChildren(notice);
}

let posting = false;

async function post(form, button) {
  const chat = document.querySelector("agent-chat");
  if (form.elements.chat) form.elements.chat.value = chat.dataset.address;
  const { response, page } = await load(form.action, { method: "POST", body: new FormData(form) });
  if (!response.ok) return warn("That did not work. Reload the page, and try again.");
  if (!byId("shop", page)) return location.assign(response.url); // The session has expired.
  byId("shop").replaceWith(byId("shop", page));
  byId("notices").replaceChildren(...byId("notices", page).children);
  byId(button.id)?.focus({ preventScroll: true });
  if (!form.action.endsWith("#support")) return;
  if (!form.elements.chat) chat.open(byId("support").dataset.ordersChat); // The news arrives there.
  byId("support").scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", async (event) => {
  if (!event.target.closest("#shop")) return;
  event.preventDefault();
  if (posting) return;
  posting = true;
  await post(event.target, event.submitter).catch(() => warn("The shop cannot be reached. Try again."));
  posting = false;
});

// The answer to a first click may have replaced the form before the second click of a double click lands.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".button")) event.preventDefault();
});

// A turn may have refunded an order.
document.addEventListener("agent-chat:turn-end", () => refresh("orders"));

// An approved refund is made by the agent's next turn, and may yet fail.
while (document.querySelector("#answered [data-under-way]")) {
  await new Promise((resolve) => setTimeout(resolve, 500));
  await refresh("answered");
}
