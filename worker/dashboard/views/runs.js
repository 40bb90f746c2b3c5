// The list of runs. Its filters are in the address, so that they can be shared.

import { get, list, query } from "../api.js";
import { fill, h, show } from "../dom.js";
import { ago, duration, moment, number, runLink, tokens } from "../format.js";
import { teamNames } from "../forms.js";
import { badge, empty, failure, heading, loading, table } from "../parts.js";
import { poll } from "../poll.js";

const STATES = ["", "queued", "running", "waiting", "blocked", "completed", "failed", "cancelled"];
const PAGE = 50;

const COLUMNS = [
  ["State", (run) => badge(run.state)],
  ["Task", task, ".wide"],
  ["Team", (run) => `${run.app}.${run.orchestration}`, ".optional"],
  ["Turns", (run) => number(run.turns), ".numeric.optional"],
  ["Tokens", (run) => number(tokens(run.usage)), ".numeric.optional"],
  ["Took", (run) => (run.ended ? duration(run.ended - run.created) : "–"), ".numeric.optional"],
  ["Started", (run) => h("time", { title: moment(run.created) }, run.age), ".numeric.optional"],
];

function task(run) {
  const trouble = run.waiting_for ?? run.error;
  return [
    h("a.row-link", { href: runLink(run.run_id), "data-item": true }, h("bdi", run.task || "(an image)")),
    h("small", h("code", run.run_id), trouble && ` · ${trouble}`),
  ];
}

export function runsView(signal, parameters) {
  const filters = { state: "", team: "", conversation: "", text: "", ...Object.fromEntries(parameters) };
  const results = h("div.card", loading());
  let count = PAGE;

  function filter(change) {
    Object.assign(filters, change);
    history.replaceState(null, "", query("#/runs", filters));
    for (const [index, tab] of tabs.entries()) tab.ariaPressed = STATES[index] === filters.state;
    refresh();
  }

  function render({ runs, more, searched }) {
    const older = () => ((count += PAGE), refresh());
    const footer = more && h("button.more", { onclick: older }, "Load older runs");
    if (runs.length) return [table(COLUMNS, runs), footer];
    if (searched) return [empty("No run matches", more ? `Of the newest ${count}, that is.` : "Try fewer filters."), footer];
    return empty("No runs yet", "Press ", h("kbd", "N"), " to start one, or run ", h("code", "retinue submit"), ".");
  }

  async function load() {
    const { state, team, conversation } = filters;
    const [, app, orchestration] = team.match(/^([^.]*)\.(.*)$/s) ?? [];
    const page = await list("v1/runs", { state, app, orchestration, conversation_id: conversation }, count, signal);
    const text = filters.text.toLowerCase();
    const found = page.items.filter((run) => `${run.run_id} ${run.task}`.toLowerCase().includes(text));
    const runs = found.map((run) => ({ ...run, age: ago(run.created) }));
    show(results, { runs, more: page.more, searched: Object.values(filters).some(Boolean) }, render);
  }

  async function loadTeams() {
    const names = new Set(["", ...teamNames((await get("v1/apps", signal)).items), filters.team]);
    const option = (name) => h("option", { value: name, selected: name === filters.team }, name || "All teams");
    show(teams, [...names], (all) => all.map(option));
  }

  const tabs = STATES.map((state) =>
    h("button", { "aria-pressed": String(state === filters.state), onclick: () => filter({ state }) }, state || "all"),
  );
  const teams = h("select", { "aria-label": "Team", onchange: () => filter({ team: teams.value }) });
  const search = h("input", {
    type: "search",
    value: filters.text,
    placeholder: "Filter by task or id",
    "aria-label": "Filter by task or id",
    "data-key": "/",
    oninput: () => filter({ text: search.value }),
  });
  fill(teams, h("option", { value: "" }, "All teams"));
  const refresh = poll(signal, load, failure(results));
  poll(signal, loadTeams, () => {}, 30);
  const scope = ["In the conversation ", h("code", filters.conversation), ". ", h("a", { href: "#/runs" }, "Show all")];
  return [
    heading("Runs", filters.conversation ? scope : "Every task that a team was given, the newest first."),
    h("div.filters", h("div.tabs", { role: "group", "aria-label": "State" }, tabs), teams, search),
    results,
  ];
}
