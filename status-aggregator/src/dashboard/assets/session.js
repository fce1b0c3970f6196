// The reader's token, which this tab keeps and shows with each request.

const TOKEN = "towline-token";

export function isSignedIn() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {string} pasted */
export function signIn(pasted) {
  // Only these can be sent in a header, and a pasted token may come with others around it.
  sessionStorage.setItem(TOKEN, pasted.replace(/^\s*bearer\s/i, "").replace(/[^!-~]/g, ""));
}

export function signOut() {
  sessionStorage.removeItem(TOKEN);
}

/** The headers that say who is reading. */
export function credentials() {
  const token = sessionStorage.getItem(TOKEN);
  return new Headers(token ? { Authorization: `Bearer ${token}` } : {});
}
