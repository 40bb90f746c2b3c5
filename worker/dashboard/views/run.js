// One run, live. All that it shows comes from the run's status and a replay of its events, so a reload loses nothing.

import { follow, get, query, runPath } from "../api.js";
import { fill, h, show } from "../dom.js";
import { duration, moment, palette, plural, runLink, words } from "../format.js";
import { cancel, followUp, fork, retry } from "../forms.js";
import { badge, failure, loading, panel } from "../parts.js";
import { poll } from "../poll.js";
import { teamGraphs } from "../run/graph.js";
import { ledgerList, usageTable } from "../run/panels.js";
import { Timeline } from "../run/timeline.js";
import { Transcript } from "../run/transcript.js";

const NEAR_END = 120;

function header(run) {
  const action = (label, key, open) => h("button", { "data-key": key, onclick: () => open(run) }, label);
  const origin = (label, id) => id && h("span", `${label} `, h("a", { href: runLink(id) }, id));
  const conversation = query("#/runs", { conversation: run.conversation_id });
  return [
    h("h1", { title: run.task }, h("bdi", run.task || run.run_id)),
    h(
      "div.actions",
      run.requests.length > 0 && action("Answer", "a", () => document.querySelector(".request")?.focus()),
      run.state === "failed" && action("Retry", "r", retry),
      run.ended && action("Follow up", "u", followUp),
      action("Fork", "f", fork),
      !run.ended && action("Cancel", "c", cancel),
    ),
    h(
      "p.meta",
      badge(run.state),
      h("span", `${run.app}.${run.orchestration}`),
      h("code", run.run_id),
      h("span", moment(run.created)),
      h("span", plural(run.turns, "turn"), run.ended && ` in ${duration(run.ended - run.created)}`),
      origin("Retry of", run.retry_of),
      origin("Fork of", run.fork_of),
      run.conversation_id !== run.run_id && h("a", { href: conversation }, "Whole conversation"),
    ),
    run.waiting_for && h("p.notice", run.waiting_for),
  ];
}

function outcome(run) {
  if (!run.ended) return null;
  const title = { completed: "Result", failed: "The run failed", cancelled: "The run was cancelled" }[run.state];
  const reason = ![run.state, "error", null].includes(run.stop_reason) && h("span.chip", words(run.stop_reason));
  const text = run.text ?? run.error;
  const copy = ({ target }) => navigator.clipboard.writeText(text).then(() => (target.textContent = "Copied"));
  return h(
    "section.outcome",
    { "data-state": run.state, "aria-label": title },
    h("header", h("h2", title), reason, text && navigator.clipboard && h("button.quiet", { onclick: copy }, "Copy")),
    text && h("p.text", { dir: "auto" }, text),
  );
}

export function runView(id, signal) {
  const page = h("div", loading());
  const [top, result, graph, turns, usage, ledger] = ["header.run-header", "div", "div", "div", "div", "div"].map((tag) => h(tag));
  const ledgerPanel = panel("Ledgers", ledger);
  const ledgers = new Map();
  let run, members, colour, transcript, timeline, frame, wasAtEnd;

  function draw() {
    frame = null;
    const active = run.ended ? [] : [...new Set([...run.active, ...timeline.working()])];
    const waiting = run.requests.map((request) => request.agent ?? request.team);
    show(top, run, header);
    show(result, run.ended && run.state, () => outcome(run));
    show(graph, [active, waiting], () => teamGraphs(run.orchestration, members, { active, waiting, colour }));
    show(usage, run.usage_by_agent, () => usageTable(run, colour));
    show(ledger, [...ledgers.values()], ledgerList);
    show(turns, timeline.version(), () => timeline.render());
    ledgerPanel.hidden = !ledgers.size;
    if (wasAtEnd && !run.ended) scrollTo(0, document.documentElement.scrollHeight);
    wasAtEnd = false;
  }

  function onEvent(event) {
    // Follow the text only for a reader who has scrolled to its end.
    if (!frame) wasAtEnd = scrollY > 0 && scrollY + innerHeight > document.documentElement.scrollHeight - NEAR_END;
    if (event.type.includes("ledger")) ledgers.set(`${event.team} ${event.type}`, event);
    transcript.add(event);
    timeline.add(event);
    frame ??= requestAnimationFrame(draw);
    if (event.type !== "delta") refresh();
  }

  async function open() {
    const apps = await get("v1/apps", signal);
    const earlier = run.fork_of || run.conversation_id !== id;
    members = new Map(Object.entries(apps.items.find((app) => app.name === run.app)?.members ?? {}));
    colour = palette(members.get(run.orchestration)?.members ?? []);
    timeline = new Timeline(colour);
    transcript = new Transcript(colour, (turn) => fork(run, turn));
    const side = [panel("Team", graph), panel("Timeline", turns), panel("Usage", usage), ledgerPanel];
    const history = earlier && transcript.whole(async () => (await get(runPath(id, "/transcript"), signal)).items);
    fill(page, top, h("div.run", h("div.stack", history, transcript.element, result), h("aside.stack", side)));
    follow(id, onEvent, signal);
  }

  async function load() {
    if (!run?.ended) run = await get(runPath(id), signal);
    if (!transcript) await open();
    draw();
  }

  const refresh = poll(signal, load, failure(page), 1);
  return page;
}
