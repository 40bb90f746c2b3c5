// The open requests of all runs.

import { list } from "../api.js";
import { h, show } from "../dom.js";
import { moment, runLink } from "../format.js";
import { empty, failure, heading, loading } from "../parts.js";
import { poll } from "../poll.js";
import { requestForm } from "../request.js";

const PAGE = 50;

function context(request) {
  const link = h("a", { href: runLink(request.run_id) }, request.run_id);
  return h("span.muted", `${request.app}.${request.team} · `, link, ` · ${moment(request.created)}`);
}

export function inboxView(signal) {
  const cards = h("div.stack");
  const rest = h("div", loading());
  const forms = new Map();
  let count = PAGE;

  // Forms stay in place while others come and go, so that nothing typed in them is lost.
  async function load() {
    const { items, more } = await list("v1/requests", {}, count, signal);
    const open = new Map(items.map((request) => [`${request.id} ${request.run_id}`, request]));
    for (const [id, form] of forms) {
      if (!open.has(id) && forms.delete(id)) form.remove();
    }
    for (const [id, request] of open) {
      if (!forms.has(id)) forms.set(id, cards.appendChild(requestForm(request, context(request))));
    }
    show(rest, [items.length > 0, more], ([any]) => [
      !any && h("div.card", empty("Nothing needs you", "Approvals, questions and reviews appear here as they come.")),
      more && h("button.more", { onclick: () => ((count += PAGE), refresh()) }, "Load more"),
    ]);
  }

  const refresh = poll(signal, load, failure(rest));
  return h("div.narrow", heading("Inbox", "Runs wait here for a person, and hold no worker while they do."), cards, rest);
}
