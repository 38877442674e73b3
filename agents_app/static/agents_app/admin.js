// Keeps a page up to date by polling, which works on any server, and confirms actions that are final.
"use strict";

{
  const BUSY_MS = 500;
  const IDLE_MS = 2000;
  const page = document.querySelector("#content [data-version]");
  const chat = document.querySelector(".agents-chat");
  const served = new WeakMap(); // Each element's markup as it came, before anyone unfolded a part of it.

  // Not fetch: this parses the answer with no string passing through the DOM, as Trusted Types demands.
  const load = () =>
    new Promise((resolve) => {
      const request = new XMLHttpRequest();
      request.open("GET", location.href);
      request.setRequestHeader("Agents-Version", page.dataset.version);
      request.responseType = "document";
      request.timeout = 30_000;
      request.onloadend = () => resolve(request);
      request.send();
    });

  /** What has not changed stays in place, with its focus and selection. */
  function update(region, fresh) {
    const old = new Map([...region.children].map((child) => [child.dataset.key, child]));
    const wanted = [...fresh.children].map((child) => {
      const before = old.get(child.dataset.key);
      if (before && served.get(before) === child.outerHTML) return before;
      served.set(child, child.outerHTML);
      const folds = before?.querySelectorAll("details") ?? [];
      child.querySelectorAll("details").forEach((fold, index) => (fold.open = folds[index]?.open));
      return child;
    });
    for (const child of old.values()) if (!wanted.includes(child)) child.remove();
    wanted.forEach((child, index) => {
      if (region.children[index] !== child) region.insertBefore(child, region.children[index] ?? null);
    });
  }

  function show(fresh) {
    const atEnd = chat && chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
    page.dataset.version = fresh.dataset.version;
    for (const region of page.querySelectorAll("[data-live]")) {
      update(region, fresh.querySelector(`[data-live="${region.dataset.live}"]`));
    }
    if (atEnd) chat.scrollTop = chat.scrollHeight;
  }

  async function poll() {
    if (document.hidden) return setTimeout(poll, IDLE_MS);
    const { status, response } = await load();
    const fresh = status === 200 && response?.querySelector("#content [data-version]");
    if (fresh) show(fresh);
    page.querySelector(".agents-stale").hidden = Boolean(fresh) || status === 204;
    // Any other answer means that the row or the session is gone. A server that is down may come back.
    if (fresh || status === 204 || status === 0 || status >= 500) setTimeout(poll, fresh ? BUSY_MS : IDLE_MS);
  }

  // Approving or cancelling loads the page again, which must not cost a half-written message.
  const box = document.querySelector(".agents-composer textarea");
  const draftKey = `agents-draft:${location.pathname}`;

  // The second click would be refused, and its message would replace that of the first.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("#content button")) event.preventDefault();
  });

  document.addEventListener("submit", (event) => {
    const warning = event.submitter?.dataset.warning;
    if (warning && !confirm(warning)) return event.preventDefault();
    if (box?.value && event.target !== box.form) sessionStorage.setItem(draftKey, box.value);
  });

  if (box) {
    box.value ||= sessionStorage.getItem(draftKey) ?? "";
    sessionStorage.removeItem(draftKey);
  }

  if (chat) chat.scrollTop = chat.scrollHeight;
  if (page) {
    for (const child of page.querySelectorAll("[data-live] > *")) served.set(child, child.outerHTML);
    setTimeout(poll, BUSY_MS);
  }
}
