// A run's events as a conversation. Each event touches only its own nodes, so a long run stays quick.

import { fill, h } from "../dom.js";
import { words } from "../format.js";
import { argumentList } from "../request/arguments.js";
import { RequestCard } from "../request/card.js";
import { outcome } from "../request/outcome.js";
import { note, said, speaker, text } from "./messages.js";
import { eventDetails } from "./panels.js";
import { endsCall } from "./record.js";

export class Transcript {
  element = h("div.transcript", { role: "log", "aria-label": "Transcript", "aria-live": "off" });
  #turns = new Map();
  #requests = new Map();
  #resets = new Map();
  /** The cards of the latest events, as far back as they were all messages from outside a turn. */
  #justSaid = [];
  #colour;
  #fork;

  constructor(colour, fork) {
    this.#colour = colour;
    this.#fork = fork;
  }

  add(event) {
    const handlers = {
      turn_started: this.#started,
      delta: this.#delta,
      remark: this.#remark,
      retry: this.#retry,
      tool_call: this.#toolCall,
      tool_result: this.#toolResult,
      message: this.#message,
      request: this.#request,
      answer: this.#answer,
      handoff: this.#handoff,
      progress: this.#progress,
      signal: this.#signal,
      run_ended: this.#ended,
      task_ledger: this.#taskLedger,
      run_started() {},
    };
    (Object.hasOwn(handlers, event.type) ? handlers[event.type] : this.#other).call(this, event);
    if (event.type !== "message" || event.turn) this.#justSaid = [];
  }

  /** Call it when the events so far are on the screen. From then on, their cards stay in place when they close. */
  caughtUp() {
    for (const asked of this.#requests.values()) asked.seen = true;
  }

  /** The cards of the requests that no event has closed. */
  get cards() {
    return [...this.#requests.values()].map(({ card }) => card);
  }

  /** Mark the place where a failed run's events end, and those of its retry begin. */
  retried(failed) {
    this.element.append(note("warning", `Failed here, and was retried. ${failed.error}`));
  }

  #turn({ turn, agent, time }) {
    const key = `${turn} ${agent}`;
    if (!this.#turns.has(key)) {
      // A member that is used as a tool speaks inside its caller's turn, whose name begins its own.
      const caller = [...this.#turns.values()].findLast((each) => turn?.startsWith(`${each.turn}:${each.agent}.`));
      this.#turns.set(key, { ...speaker(this.#colour, agent, time), key, turn, agent, texts: new Map(), tools: new Map() });
      (caller?.body ?? this.element).append(this.#turns.get(key).card);
    }
    return this.#turns.get(key);
  }

  /** Where an event goes that may belong to a turn under way. */
  #place(event) {
    return this.#turns.get(`${event.turn} ${event.agent}`)?.body ?? this.element;
  }

  #started(event) {
    const turn = this.#turn(event);
    turn.card.classList.add("working");
    if (event.data.tries > 1) {
      this.#interruptCalls(turn);
      turn.body.append(note("warning", `Taken over by ${event.data.process}`));
    }
  }

  #delta(event) {
    const { texts, body } = this.#turn(event);
    const known = texts.get(event.data.step);
    if (known && known.attempt === event.attempt) return known.node.append(event.text);
    known?.node.remove();
    texts.set(event.data.step, { attempt: event.attempt, node: body.appendChild(text(event.text)) });
  }

  /** The whole of a text that came with tool calls. Its deltas may have expired. */
  #remark(event) {
    const { texts, body } = this.#turn(event);
    const node = texts.get(event.data.step)?.node ?? body.appendChild(text(""));
    texts.set(event.data.step, { node: fill(node, event.text), whole: event.text });
  }

  #retry(event) {
    const texts = this.#turns.get(`${event.turn} ${event.agent}`)?.texts;
    texts?.get(event.data.step)?.node.remove();
    texts?.delete(event.data.step);
    this.#place(event).append(note("warning", `Retried: ${event.text}`));
  }

  #toolCall(event) {
    const { tools, body } = this.#turn(event);
    const { tool, step, arguments: values } = event.data;
    const summary = h("summary", h("code", tool), h("span", "running…"));
    tools.get(step)?.remove();
    tools.set(step, body.appendChild(h("details.tool", { "data-running": true }, summary, argumentList(values ?? {}))));
  }

  #toolResult(event) {
    if (!this.#turn(event).tools.has(event.data.step)) this.#toolCall(event);
    const details = this.#turn(event).tools.get(event.data.step);
    details.removeAttribute("data-running");
    details.querySelector("summary span").replaceWith(h("span", event.text.slice(0, 200)));
    details.append(h("pre", event.text));
    if (endsCall(event)) this.#turn(event).card.classList.remove("working");
  }

  #interruptCalls({ body }) {
    for (const call of body.querySelectorAll("[data-running]")) {
      call.removeAttribute("data-running");
      call.querySelector("summary span").replaceWith(h("span.interrupted", "Interrupted: it may or may not have taken effect."));
    }
  }

  #message(event) {
    if (!event.turn) return this.#justSaid.push(this.element.appendChild(said(this.#colour, event.message, event)));
    const turn = this.#turn(event);
    // Deltas expire, so the committed text has the last word.
    const last = [...turn.texts.values()].at(-1);
    if (last && !last.whole) fill(last.node, event.text).hidden = !event.text;
    else if (event.text && event.text !== last?.whole) turn.body.append(text(event.text));
    for (const call of event.message.tool_calls) {
      // A transfer has an event of its own.
      if (!call.name.startsWith("transfer_to_")) turn.body.append(h("code.chip", { title: call.arguments }, call.name));
    }
    if (event.data.number) {
      turn.header.append(h("button.quiet", { onclick: () => this.#fork(event.data.number) }, "Fork from here"));
    }
    turn.card.classList.remove("working");
    this.#turns.delete(turn.key);
  }

  #request({ request }) {
    const turn = [...this.#turns.values()].findLast((each) => each.agent === request.agent);
    turn?.card.classList.remove("working");
    const card = new RequestCard(request);
    (turn?.body ?? this.element).append(card.element);
    this.#requests.set(request.id, { card, request });
  }

  #answer(event) {
    this.#close(event.data.request_id, event);
  }

  #close(id, event) {
    const { card, request, seen } = this.#requests.get(id) ?? {};
    this.#requests.delete(id);
    card?.close(event);
    if (seen) return;
    const { tone, text } = outcome(request, event);
    const call = request?.tool ? [" · ", h("code", request.tool), ` ${JSON.stringify(request.arguments)}`] : [];
    if (card) card.element.replaceWith(note(tone, text, call));
    else this.element.append(note(tone, text));
  }

  /** A team that starts over is told its task again, just before this event. Nobody said that anew. */
  #taskLedger(event) {
    if (event.data.resets > (this.#resets.get(event.team) ?? 0) && this.#justSaid.length) {
      const summary = h("summary", h("strong", "Started over"), h("span", "The team forgets its attempt, and gets a new plan."));
      const told = this.#justSaid.map((card) => (card.remove(), h("pre", card.lastChild.textContent)));
      this.element.append(h("details.tool", summary, told));
    }
    this.#resets.set(event.team, event.data.resets);
    this.#other(event);
  }

  #handoff({ data }) {
    this.element.append(note("handoff", h("bdi", data.source), " → ", h("bdi", data.target)));
  }

  #progress(event) {
    this.#place(event).append(note("plain", h("bdi", event.text || JSON.stringify(event.data))));
  }

  #signal({ data }) {
    const value = data.value !== null && [" · ", h("code", JSON.stringify(data.value))];
    this.element.append(note("plain", "Signal ", h("bdi", data.name), value));
  }

  #ended(event) {
    for (const id of this.#requests.keys()) this.#close(id, event);
    for (const turn of this.#turns.values()) {
      this.#interruptCalls(turn);
      if (turn.card.classList.contains("working")) turn.body.append(note("warning", "This turn was interrupted."));
      turn.card.classList.remove("working");
    }
    this.#turns.clear();
  }

  #other(event) {
    if (event.type === "warning") return this.#place(event).append(note("warning", event.text));
    const gist = event.type.includes("ledger") ? "" : (event.data.speaker ?? event.text.slice(0, 200));
    const summary = h("summary", h("strong", words(event.type)), h("span", gist));
    this.#place(event).append(h("details.tool", summary, eventDetails(event)));
  }
}
