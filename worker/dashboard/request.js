// The form that answers one request, in the inbox and in a run's transcript.

import { post, runPath } from "./api.js";
import { submitOnControlEnter } from "./dialog.js";
import { h } from "./dom.js";
import { asText, moment, parse } from "./format.js";
import { attempt, facts } from "./parts.js";

const TITLES = { approval: "Approval needed", input: "Question", review: "Review needed", plan: "Plan to review" };
const PROMPTS = { approval: "Reason, if you deny it", input: "Your reply" };

export const argumentList = (values) => facts(Object.entries(values ?? {}).map(([name, value]) => [name, asText(value)]));

export function requestForm(request, context) {
  const problem = h("p.problem", { role: "alert" });
  const placeholder = PROMPTS[request.kind] ?? "What should change?";
  const text = h("textarea", { rows: request.kind === "approval" ? 1 : 2, placeholder, "aria-label": placeholder });
  const original = JSON.stringify(request.arguments, null, 2);
  const edited = h("textarea.code", { rows: 5, spellcheck: "false", "aria-label": "Arguments as JSON" }, original);
  const path = runPath(request.run_id, `/requests/${encodeURIComponent(request.id)}/answer`);

  const send = (answer) => attempt(form, problem, () => post(path, answer()));
  const approve = () => ({ approve: true, arguments: edited.value === original ? null : parse(edited.value) });
  const deny = () => ({ approve: false, text: text.value || null });

  function onsubmit(event) {
    event.preventDefault();
    send(request.kind === "approval" ? deny : () => ({ text: text.value }));
  }

  text.required = request.kind !== "approval";
  const form = h(
    "form.request",
    { onsubmit, onkeydown: submitOnControlEnter, tabindex: -1, "data-item": true },
    h("header", h("strong", TITLES[request.kind] ?? request.kind), context),
    h("p.text", { dir: "auto" }, request.prompt),
    request.arguments && [argumentList(request.arguments), h("details", h("summary", "Edit arguments"), edited)],
    request.deadline && h("p.muted", `Open until ${moment(request.created + request.deadline.seconds)}`),
    h(
      "div.reply",
      text,
      request.kind === "input"
        ? h("button.primary", "Send")
        : [
            h("button", request.kind === "approval" ? "Deny" : "Ask for changes"),
            h("button.primary", { type: "button", onclick: () => send(approve) }, "Approve"),
          ],
    ),
    problem,
  );
  return form;
}
