// The open requests of all runs. Cards are only added at the end, and only the person removes them.

import { list, query } from "../api.js";
import { h, show } from "../dom.js";
import { moment, runLink } from "../format.js";
import { empty, failure, heading, loading } from "../parts.js";
import { poll } from "../poll.js";
import { RequestCard, requestKey } from "../request/card.js";

const PAGE = 50;
const CHECKS_AT_ONCE = 4;

/** What each visit showed, by its entry in the browser's history, so that Back finds it as it was left. */
const visits = new Map();
const VISITS_KEPT = 5;

function thisVisit(text) {
  if (!visits.has(history.state)) {
    history.replaceState(Math.random(), "");
    visits.set(history.state, { cards: new Map(), count: PAGE, text, scroll: 0 });
    if (visits.size > VISITS_KEPT) visits.delete(visits.keys().next().value);
  }
  return visits.get(history.state);
}

function newCard(request) {
  const link = h("a", { href: runLink(request.run_id) }, request.run_id);
  const context = h("span.muted", `${request.app}.${request.team} · `, link, ` · ${moment(request.created)}`);
  return new RequestCard(request, context, request.task && h("p.task", { dir: "auto" }, request.task));
}

export function inboxView(signal, parameters) {
  const visit = thisVisit(parameters.get("text") ?? "");
  const { cards } = visit;
  const stack = h("div.stack", [...cards.values()].map((card) => card.element));
  const rest = h("div", loading());
  let shownText = visit.text;

  function remove(unwanted) {
    for (const [key, card] of cards) {
      if (unwanted(card) && cards.delete(key)) card.element.remove();
    }
  }

  async function load() {
    const { text } = visit;
    const { items, more } = await list("dashboard/requests", { text }, visit.count, signal);
    if (text !== visit.text) return;
    const open = new Map(items.map((request) => [requestKey(request), request]));
    // A new search begins a new list. An answer whose outcome is unknown stays on it.
    if (text !== shownText) remove((card) => card.state === "open" || card.state === "closed");
    shownText = text;
    for (const [key, request] of open) {
      if (cards.has(key) || cards.size >= visit.count) continue;
      cards.set(key, newCard(request));
      stack.append(cards.get(key).element);
    }
    const unshown = more || [...open.keys()].some((key) => !cards.has(key));
    show(rest, { any: open.size > 0, unshown, text }, footer);
    const doubtful = [...cards].filter(([key, card]) => card.state !== "closed" && (card.inDoubt || !open.has(key)));
    while (doubtful.length) await Promise.all(doubtful.splice(0, CHECKS_AT_ONCE).map(([, card]) => card.check(signal)));
    clear.disabled = ![...cards.values()].some((card) => card.state === "closed");
  }

  function footer({ any, unshown, text }) {
    if (unshown) return h("button.more", { onclick: () => ((visit.count += PAGE), refresh()) }, "Load more");
    if (any) return null;
    if (text) return h("div.card", empty("No open request matches", "Try fewer words."));
    return h("div.card", empty("Nothing needs you", "Approvals, questions and reviews appear here as they come."));
  }

  function onSearch() {
    if (search.value.trim() === visit.text) return;
    Object.assign(visit, { text: search.value.trim(), count: PAGE });
    history.replaceState(history.state, "", visit.text ? query("#/inbox", { text: visit.text }) : "#/inbox");
    refresh();
  }

  function onClear() {
    remove((card) => card.state === "closed");
    (stack.firstChild ?? search).focus({ preventScroll: true });
    refresh();
  }

  const label = "Search by task, argument or id";
  const search = h("input", { type: "search", value: visit.text, placeholder: label, "aria-label": label, "data-key": "/", oninput: onSearch });
  const clear = h("button", { disabled: true, onclick: onClear }, "Clear closed");
  const refresh = poll(signal, load, failure(rest));
  for (const card of cards.values()) card.loadDraft();
  queueMicrotask(() => scrollTo(0, visit.scroll));
  signal.addEventListener("abort", () => (visit.scroll = scrollY));
  const title = heading("Inbox", "Runs wait here for a person, and hold no worker while they do.");
  return h("div.narrow.inbox", title, h("div.filters", search, clear), stack, rest);
}
