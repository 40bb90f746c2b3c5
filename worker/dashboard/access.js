// The tab's token, and what it allows. This only decides what is offered: the gateway checks every request.

const TOKEN = "retinue.token";

export const token = sessionStorage.getItem(TOKEN);

/** The reload drops whatever the page had loaded with another token. */
export function signIn(newToken) {
  sessionStorage.setItem(TOKEN, newToken);
  location.reload();
}

/** Forget the token and the drafts. */
export function signOut() {
  sessionStorage.clear();
  location.reload();
}

function readGrant() {
  try {
    const bytes = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const { sub, grant } = JSON.parse(new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))));
    return grant ? { ...grant, subject: sub } : null;
  } catch {
    return null;
  }
}

/** The limits of a limited token, which is a JWT. Null for one who may do everything. */
export const grant = readGrant();

export const may = (permission) => !grant || grant.allow.includes(permission);
export const mayAnswer = (request) => may("answer") || (may("reply") && request.kind === "input");
export const mayStart = ({ app, orchestration }) =>
  may("submit") && (grant?.orchestrations?.includes(`${app}.${orchestration}`) ?? true);
export const mayFork = (run) => mayStart(run) && !grant?.conversation_id;
