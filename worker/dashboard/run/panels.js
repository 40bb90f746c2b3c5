// A run's usage, and a manager's latest ledgers.

import { h } from "../dom.js";
import { asText, cost, number, words } from "../format.js";
import { facts, planText, table } from "../parts.js";

export function usageTable(run, colour) {
  const agents = Object.entries(run.usage_by_agent).map(([name, usage]) => ({ name, ...usage }));
  if (!agents.length) return h("p.muted", "No model call has been counted.");
  const label = ({ name }) => (name ? [h("i.dot", { style: colour(name) }), h("bdi", name)] : h("strong", "Total"));
  const columns = [
    ["Agent", label, ".wide"],
    ["Calls", (row) => number(row.model_calls), ".numeric"],
    ["In", (row) => number(row.input_tokens), ".numeric"],
    ["Out", (row) => number(row.output_tokens), ".numeric"],
  ];
  if (run.usage.cost !== null) columns.push(["Cost", (row) => (row.cost === null ? "–" : cost(row.cost)), ".numeric"]);
  return table(columns, agents.length > 1 ? [...agents, run.usage] : agents);
}

function reading(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (value?.constructor !== Object || !("answer" in value)) return asText(value);
  return [reading(value.answer), value.reason && h("small", value.reason)];
}

/** An event's fields, then its text unless a field has it. */
export function eventDetails({ type, text, data }) {
  const fields = Object.entries(data).filter(([, value]) => (value?.answer === undefined ? value : value.answer) !== null);
  const repeated = fields.some(([, value]) => value.answer === text);
  const prose = type === "task_ledger" ? planText(text) : text && !repeated && h("p.text", text);
  return [facts(fields.map(([name, value]) => [words(name), reading(value)])), prose];
}

export function ledgerList(events) {
  return events.toReversed().map((event) => h("div.ledger", h("h3", words(event.type)), eventDetails(event)));
}
