// A run's events as a conversation. Each event touches only its own nodes, so a long run stays quick.

import { fill, h } from "../dom.js";
import { moment, words } from "../format.js";
import { avatar } from "../parts.js";
import { argumentList, requestForm } from "../request.js";
import { eventDetails } from "./panels.js";

const text = (content) => h("p.text", { dir: "auto" }, content);
const note = (kind, ...content) => h("p.note", { "data-kind": kind }, content);

function verdict({ data, text }) {
  const how = data.approve === true ? "Approved" : data.approve === false ? "Denied" : "Answered";
  const edits = data.arguments ? ` with ${JSON.stringify(data.arguments)}` : "";
  return `${data.expired ? `${how} at the deadline` : how}${edits}${text ? `: ${text}` : ""}`;
}

export class Transcript {
  element = h("div.transcript", { role: "log", "aria-label": "Transcript", "aria-live": "off" });
  #turns = new Map();
  #requests = new Map();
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
      retry: this.#retry,
      tool_call: this.#toolCall,
      tool_result: this.#toolResult,
      message: this.#message,
      request: this.#request,
      answer: this.#answer,
      handoff: this.#handoff,
      run_ended: this.#ended,
      run_started() {},
    };
    (Object.hasOwn(handlers, event.type) ? handlers[event.type] : this.#other).call(this, event);
  }

  /** The stored conversation, loaded when it is opened. It has what earlier runs said, which the events lack. */
  whole(load) {
    const body = h("div.transcript");
    const spoken = (message) => message.content && message.role !== "tool";
    const ontoggle = () =>
      load().then(
        (messages) => fill(body, messages.filter(spoken).map((message) => this.#said(message))),
        (error) => fill(body, h("p.problem", error.message)),
      );
    return h("details.earlier", { ontoggle }, h("summary", "The conversation, with earlier runs"), body);
  }

  #card(name, time, ...content) {
    const [label, body] = [name ?? "User", h("div.body", content)];
    const header = h("header", h("strong", h("bdi", label)), time && h("time", { title: moment(time) }, clock(time)));
    const card = h(name ? "article.turn" : "article.turn.user", avatar(label, name ? this.#colour(name) : {}), header, body);
    return { card, header, body };
  }

  #said(message, time, to) {
    const images = message.images.length > 0 && h("span.chip", `images: ${message.images.length}`);
    const name = message.name ?? (message.role === "user" ? null : message.role);
    const { card, header } = this.#card(name, time, text(message.content), images);
    if (to) header.firstChild.after(h("span", "to ", h("bdi", to)));
    return card;
  }

  #turn({ turn, agent, time }) {
    const key = `${turn} ${agent}`;
    if (!this.#turns.has(key)) {
      this.#turns.set(key, { ...this.#card(agent, time), key, agent, texts: new Map(), tools: new Map() });
      this.element.append(this.#turns.get(key).card);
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
    if (event.data.tries > 1) turn.body.append(note("warning", `Taken over by ${event.data.process}`));
  }

  #delta(event) {
    const { texts, body } = this.#turn(event);
    const known = texts.get(event.data.step);
    if (known && known.attempt === event.attempt) return known.node.append(event.text);
    known?.node.remove();
    texts.set(event.data.step, { attempt: event.attempt, node: body.appendChild(text(event.text)) });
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
    tools.set(step, body.appendChild(h("details.tool", summary, argumentList(values))));
  }

  #toolResult(event) {
    if (!this.#turn(event).tools.has(event.data.step)) this.#toolCall(event);
    const details = this.#turn(event).tools.get(event.data.step);
    details.querySelector("summary span").textContent = event.text.slice(0, 200);
    details.append(h("pre", event.text));
  }

  #message(event) {
    if (!event.turn) return this.element.append(this.#said(event.message, event.time, event.data.to));
    const turn = this.#turn(event);
    // Deltas expire, so the committed text has the last word.
    const streamed = [...turn.texts.values()].map(({ node }) => node);
    if (!event.text) streamed.forEach((node) => node.remove());
    else if (streamed.length) fill(streamed.at(-1), event.text);
    else turn.body.append(text(event.text));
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
    const form = (turn?.body ?? this.element).appendChild(requestForm(request));
    this.#requests.set(request.id, { form, request });
  }

  #answer(event) {
    this.#close(event.data.request_id, event.data.approve === false ? "warning" : "good", verdict(event));
  }

  #close(id, kind, how) {
    const { form, request } = this.#requests.get(id) ?? {};
    const call = request?.tool ? [" · ", h("code", request.tool), ` ${JSON.stringify(request.arguments)}`] : [];
    const closed = note(kind, how, call);
    if (form) form.replaceWith(closed);
    else this.element.append(closed);
    this.#requests.delete(id);
  }

  #handoff({ data }) {
    this.element.append(note("handoff", h("bdi", data.source), " → ", h("bdi", data.target)));
  }

  #ended() {
    for (const id of this.#requests.keys()) this.#close(id, "plain", "Withdrawn");
    for (const { card } of this.#turns.values()) card.classList.remove("working");
  }

  #other(event) {
    if (event.type === "warning") return this.#place(event).append(note("warning", event.text));
    const gist = event.type.includes("ledger") ? "" : (event.data.speaker ?? event.text.slice(0, 200));
    const summary = h("summary", h("strong", words(event.type)), h("span", gist));
    this.#place(event).append(h("details.tool", summary, eventDetails(event)));
  }
}

const clock = (time) => new Date(time * 1000).toLocaleTimeString();
