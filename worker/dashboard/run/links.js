// The runs that a run came from, and those that came from it.

import { h } from "../dom.js";
import { runLink } from "../format.js";

/** `conversation` has its runs, the newest first, and `forks` the ids of this run's forks. */
export function relatives(run, conversation, forks) {
  const at = conversation.findIndex((each) => each.run_id === run.run_id);
  const [later, earlier] = at < 0 ? [] : [conversation[at - 1], conversation[at + 1]];
  const link = (label, id) => id && h("span", `${label} `, h("a", { href: runLink(id) }, id));
  return [
    run.retry_of ? link("Retry of", run.retry_of) : link("Follows", earlier?.run_id),
    link("Fork of", run.fork_of),
    link(later?.retry_of ? "Retried as" : "Followed by", later?.run_id),
    forks.map((id) => link("Forked as", id)),
  ];
}
