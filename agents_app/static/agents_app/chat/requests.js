// Requests to the JSON routes.

let renewedCsrf; // A sign-in in another tab outdates the page's token. The refusal then gives the header to send.

/** Throws on failure. The error's `reason` is the server's own words, if it gave any. */
export async function request(method, url, csrfToken, body) {
  const send = () => {
    const headers = [["Content-Type", "application/json"], renewedCsrf ?? ["X-CSRFToken", csrfToken]];
    return fetch(url, { method, headers, mode: "same-origin", body: JSON.stringify(body) });
  };
  let response = await send();
  if (response.headers.has("X-Agents-CSRF")) {
    renewedCsrf = response.headers.get("X-Agents-CSRF").split("=");
    response = await send();
  }
  if (response.ok) return response.status === 204 ? null : response.json();
  const reason = (await response.json().catch(() => null))?.error;
  throw Object.assign(new Error(`${url} answered ${response.status}.`), { reason, status: response.status });
}
