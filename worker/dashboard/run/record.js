// Reading a run's record from the gateway.

import { get, pagePath, query, runPath } from "../api.js";

const [SOONEST, LATEST] = [100, 1000];

/** Whether the event is the result of a workflow's own tool call. That ends its turn, which has no message. */
export const endsCall = ({ type, team, agent, data }) => type === "tool_result" && agent === `${team}.${data.tool}`;

/** The run and the failed ones that it retries, the oldest first. Between them, their events tell one story. */
export async function tries(run, signal) {
  return run.retry_of ? [...(await tries(await get(runPath(run.retry_of), signal), signal)), run] : [run];
}

/** The run that took this turn. A fork has only the turns after the one that it was forked at. */
export async function ownerOfTurn(run, turn) {
  const [first] = await tries(run);
  if (!first.fork_of || turn >= (await get(pagePath(first.run_id, "/beginning"))).turn) return run;
  return ownerOfTurn(await get(runPath(first.fork_of)), turn);
}

/**
 * Give every event of a run to `onEvents` once, in batches, across outages. `more` says that another batch is ready.
 * It asks again and again, since a stream would hold one of the six connections that all of a browser's tabs share.
 * Returns true at the run's end, and false if events that it gave are no longer stored.
 */
export async function follow(id, onEvents, signal) {
  let [last, pause] = [null, SOONEST];
  for (;;) {
    const page = await get(query(pagePath(id, "/events"), { after: last?.cursor, time: last?.time }), signal).catch((error) => {
      if (!error.passing) throw error;
    });
    if (page?.lost) return false;
    if (page?.items.length) {
      onEvents(page.items, page.more);
      if (page.items.some((event) => event.type === "run_ended")) return true;
      [last, pause] = [page.items.at(-1), SOONEST];
    } else {
      pause = Math.min(LATEST, pause * 1.5);
    }
    if (!page?.more) await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
