// One run, live: its status, what was said before it, and a replay of its events and of the runs that it retries.

import { get, list, pagePath, query, runPath } from "../api.js";
import { fill, h, show } from "../dom.js";
import { duration, moment, palette, plural, words } from "../format.js";
import { cancel, followUp, fork, retry } from "../forms.js";
import { badge, failure, loading, panel } from "../parts.js";
import { poll } from "../poll.js";
import { teamGraphs } from "../run/graph.js";
import { relatives } from "../run/links.js";
import { earlier } from "../run/messages.js";
import { ledgerList, usageTable } from "../run/panels.js";
import { follow, tries } from "../run/record.js";
import { Timeline } from "../run/timeline.js";
import { Transcript } from "../run/transcript.js";

const NEAR_END = 120;
const LONGEST_CONVERSATION = 1000;

const reopen = () => dispatchEvent(new HashChangeEvent("hashchange"));

function header({ run, conversation, forks = [] }) {
  const action = (label, key, open) => h("button", { "data-key": key, onclick: () => open(run) }, label);
  const whole = query("#/runs", { conversation: run.conversation_id });
  return [
    h("h1", { title: run.task }, h("bdi", run.task || run.run_id)),
    h(
      "div.actions",
      run.requests.length > 0 && action("Answer", "a", () => document.querySelector(".request:not([data-closed])")?.focus()),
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
      relatives(run, conversation, forks),
      conversation.length > 1 && h("a", { href: whole }, "Whole conversation"),
    ),
    run.waiting_for && h("p.notice", run.waiting_for),
    waits(run).map((text) => h("p.notice", text)),
  ];
}

/** A sentence for the first sleep to end, and one for each signal. */
function waits(run) {
  return [...Map.groupBy(run.waits, (wait) => wait.signal)].map(([signal, same]) => {
    const end = Math.min(...same.map((wait) => wait.until ?? Infinity));
    const until = end < Infinity ? ` until ${moment(end)}` : "";
    return signal === null ? `Sleeping${until}.` : `Waiting for the signal “${signal}”${until}.`;
  });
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

/** The sidebar scrolls with the page until its last panel is in view, and stays there. The styles need its height. */
function sidebar(panels, signal) {
  const side = h("aside.stack", panels);
  const observer = new ResizeObserver(() => side.style.setProperty("--height", `${side.offsetHeight}px`));
  observer.observe(side);
  signal.addEventListener("abort", () => observer.disconnect());
  return side;
}

export function runView(id, signal) {
  const page = h("div", loading());
  const [top, before] = [h("header.run-header"), h("div", { hidden: true })];
  const [result, graph, turns, usage, ledger] = Array.from({ length: 5 }, () => h("div"));
  const ledgerPanel = panel("Ledgers", ledger);
  const ledgers = new Map();
  let conversation = [];
  let run, firstTry, members, colour, transcript, timeline, content, forks, beginning;

  function draw() {
    const active = run.ended ? [] : [...new Set([...run.active, ...timeline.working()])];
    const waiting = run.requests.map((request) => request.agent ?? request.team);
    show(top, { run, conversation, forks }, header);
    show(result, run.ended && run.state, () => outcome(run));
    show(graph, [active, waiting], () => teamGraphs(run.orchestration, members, { active, waiting, colour }));
    show(usage, run.usage_by_agent, () => usageTable(run, colour));
    show(ledger, [...ledgers.values()], ledgerList);
    show(turns, timeline.version(), () => timeline.render());
    ledgerPanel.hidden = !ledgers.size;
  }

  function onEvents(events, more) {
    // Follow the text only for a reader at its end, and never while that would move a card under their pointer.
    const atEnd = scrollY > 0 && scrollY + innerHeight > document.documentElement.scrollHeight - NEAR_END;
    const follows = atEnd && !run.ended && !transcript.cards.length && !document.querySelector(".request:hover");
    for (const event of events) {
      if (event.type.includes("ledger")) ledgers.set(`${event.team} ${event.type}`, event);
      transcript.add(event);
      timeline.add(event);
    }
    if (more) return;
    transcript.caughtUp();
    draw();
    if (follows) scrollTo(0, document.documentElement.scrollHeight);
    if (events.some((event) => event.type !== "delta")) refresh();
  }

  async function replay(runs) {
    for (const each of runs) {
      if (!(await follow(each.run_id, onEvents, signal))) return reopen();
      if (each !== runs.at(-1)) transcript.retried(each);
    }
  }

  async function open() {
    const [apps, runs] = await Promise.all([get("v1/apps", signal), tries(run, signal)]);
    members = new Map(Object.entries(apps.items.find((app) => app.name === run.app)?.members ?? {}));
    colour = palette(members.get(run.orchestration)?.members ?? []);
    timeline = new Timeline(colour);
    transcript = new Transcript(colour, (turn) => fork(run, turn));
    const side = sidebar([panel("Usage", usage), panel("Team", graph), ledgerPanel, panel("Timeline", turns)], signal);
    content = [top, h("div.run", h("div.stack", before, transcript.element, result), side)];
    [firstTry] = runs;
    replay(runs).catch((error) => error.status || signal.aborted || reportError(error)); // `load` shows refusals
    poll(signal, loadRelatives, () => {}, 15);
  }

  async function loadRelatives() {
    const found = await list("v1/runs", { conversation_id: run.conversation_id }, LONGEST_CONVERSATION, signal);
    conversation = found.items.map(({ run_id, retry_of }) => ({ run_id, retry_of }));
    forks ??= (await get(pagePath(id, "/forks"), signal)).items; // once, since it is a search
    draw();
  }

  async function load() {
    if (!run?.ended) run = await get(runPath(id), signal);
    if (!transcript) await open();
    if (!beginning && run.state !== "queued") {
      beginning = await get(pagePath(firstTry.run_id, "/beginning"), signal);
      fill(before, earlier(colour, beginning.messages)).hidden = !beginning.messages.length;
    }
    show(page, true, () => content);
    draw();
    await Promise.all(transcript.cards.filter((card) => card.inDoubt).map((card) => card.check(signal)));
  }

  const refresh = poll(signal, load, failure(page), 1);
  return page;
}
