// The page around the views: routing, the theme, the token and the state of the connection.

import { connection, get, hasToken, setToken } from "./api.js";
import { closeDialog, field } from "./dialog.js";
import { fill, h } from "./dom.js";
import { newRun } from "./forms.js";
import { onKey, showShortcuts } from "./keys.js";
import { poll } from "./poll.js";
import { fleetView } from "./views/fleet.js";
import { inboxView } from "./views/inbox.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";

const THEME = "retinue.theme";
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let current = new AbortController();

/** Stop the view's work. Its dialog goes too, or it would act on something that is no longer shown. */
function leave() {
  current.abort();
  closeDialog();
}

function route() {
  leave();
  byId("sign-out").hidden = !hasToken();
  const { signal } = (current = new AbortController());
  const [, name, id, search] = location.hash.match(/^#\/(\w+)(?:\/([^?]+))?(?:\?(.*))?/) ?? [];
  const section = name === "inbox" || name === "fleet" ? name : "runs";
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
  const runId = section === "runs" && id && new URLSearchParams(`id=${id.replace(/[+&]/g, encodeURIComponent)}`).get("id");
  const view = { inbox: inboxView, fleet: fleetView, runs: runsView }[section];
  document.title = `${runId || section[0].toUpperCase() + section.slice(1)} · Retinue`;
  fill(main, runId ? runView(runId, signal) : view(signal, new URLSearchParams(search)));
  scrollTo(0, 0);
  poll(signal, () => countRequests(signal), () => {}, 3);
}

async function countRequests(signal) {
  const { items, next } = await get("v1/requests?limit=99", signal);
  byId("open-requests").hidden = !items.length;
  byId("open-requests").textContent = `${items.length}${next ? "+" : ""}`;
}

function askForToken() {
  leave();
  byId("sign-out").hidden = true;
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });

  function onsubmit(event) {
    event.preventDefault();
    setToken(input.value.trim());
    route();
  }

  const about = h("p.muted", "Enter ", h("code", "RETINUE_API_TOKEN"), ". Only this tab keeps it.");
  const problem = h("p.problem", { role: "alert" }, hasToken() && "The gateway refused that token.");
  const form = [h("h1", "This gateway needs a token"), about, field("Token", input), problem, h("button.primary", "Continue")];
  fill(main, h("form.card.token", { onsubmit }, form));
  input.focus();
}

/** Forget the token and the drafts. The reload drops what the page had loaded. */
function signOut() {
  sessionStorage.clear();
  location.reload();
}

function onReachability({ detail }) {
  byId("offline").hidden = !detail;
  byId("offline").textContent = detail ? `${detail} Trying again…` : "";
  for (const problem of detail ? [] : document.querySelectorAll("[data-passing]")) {
    problem.removeAttribute("data-passing");
    problem.textContent = "The gateway is back. It is safe to send this again.";
  }
}

function switchTheme() {
  const now = localStorage[THEME] ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  document.documentElement.dataset.theme = localStorage[THEME] = now === "dark" ? "light" : "dark";
}

document.documentElement.dataset.theme = localStorage[THEME] ?? "";
byId("theme").addEventListener("click", switchTheme);
byId("help").addEventListener("click", showShortcuts);
byId("sign-out").addEventListener("click", signOut);
byId("new-run").addEventListener("click", newRun);
connection.addEventListener("unauthorized", askForToken);
connection.addEventListener("reachability", onReachability);
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
history.scrollRestoration = "manual"; // the browser would scroll before the view has noted its place
route();
