// The forms that start and steer runs.

import { get, post, runPath } from "./api.js";
import { dialog, field } from "./dialog.js";
import { h } from "./dom.js";
import { runLink } from "./format.js";
import { toast } from "./parts.js";
import { ownerOfTurn } from "./run/record.js";

const LAST_TEAM = "retinue.team";

const visit = (run) => location.assign(runLink(run.run_id));
const subject = (run) => h("p.subject", h("code", run.run_id), " ", h("bdi", run.task));
const taskField = (label) => field(label, h("textarea", { name: "task", rows: 5, required: true, autofocus: true }));

export const teamNames = (apps) => apps.flatMap((app) => app.orchestrations.map((name) => `${app.name}.${name}`));

export async function newRun() {
  let teams;
  try {
    teams = teamNames((await get("v1/apps")).items);
  } catch (error) {
    return toast(error.message);
  }
  if (!teams.length) {
    return dialog({ title: "New run", about: "No app is registered yet. Start one with: retinue dev app.py" });
  }
  const options = teams.map((name) => h("option", { value: name, selected: name === localStorage[LAST_TEAM] }, name));
  dialog({
    title: "New run",
    action: "Start run",
    content: [
      field("Team", h("select", { name: "orchestration" }, options)),
      taskField("Task"),
      field("Run id", h("input", { name: "run_id", autocomplete: "off" }), "optional"),
    ],
    async work({ orchestration, task, run_id }, headers) {
      localStorage[LAST_TEAM] = orchestration;
      visit(await post("v1/runs", { orchestration, task, run_id: run_id.trim() || null }, headers));
    },
  });
}

export function followUp({ app, orchestration, conversation_id }) {
  dialog({
    title: "Follow up",
    about: "A new run in this conversation. The team sees what was said so far.",
    action: "Send",
    content: taskField("Message"),
    async work({ task }, headers) {
      visit(await post("v1/runs", { orchestration: `${app}.${orchestration}`, task, conversation_id }, headers));
    },
  });
}

export function cancel(run) {
  dialog({
    title: "Cancel this run?",
    about: "Its model and tool calls stop now. You can fork it later from any finished turn.",
    content: subject(run),
    action: "Cancel run",
    danger: true,
    work: () => post(runPath(run.run_id, "/cancel")),
  });
}

export function retry(run) {
  const limit = { token_budget: "tokens", cost_budget: "cost", turn_budget: "turns" }[run.stop_reason];
  const amount = h("input", { name: "amount", type: "number", min: 0, step: limit === "cost" ? "any" : 1, required: true });
  dialog({
    title: "Retry this run?",
    about: "It goes on from where it failed, and repeats no finished model or tool call.",
    action: "Retry",
    content: [subject(run), limit && field(`New budget of ${limit}`, amount, "replaces the whole budget")],
    async work({ amount }, headers) {
      visit(await post(runPath(run.run_id, "/retry"), { budget: limit && { [limit]: Number(amount) } }, headers));
    },
  });
}

/** By default a completed run is forked before its last turn, since nothing is left to do after that. */
export function fork(run, turn = run.state === "completed" ? Math.max(0, run.turns - 1) : run.turns) {
  dialog({
    title: "Fork this run",
    about: "A new conversation goes on from the turn that you choose. This run stays as it is.",
    action: "Fork",
    content: [
      field("Turns to keep", h("input", { name: "turn", type: "number", min: 0, value: turn, required: true })),
      field("Message", h("textarea", { name: "message", rows: 3, autofocus: true }), "at turn 0, it replaces the task"),
    ],
    async work({ turn, message }, headers) {
      const { run_id } = await ownerOfTurn(run, Number(turn));
      visit(await post(runPath(run_id, "/fork"), { turn: Number(turn), message: message.trim() || null }, headers));
    },
  });
}
