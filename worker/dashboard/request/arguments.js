// A call's arguments. The list always shows those that an approval would send, edits included.

import { fill, h } from "../dom.js";
import { asText, parse } from "../format.js";
import { facts } from "../parts.js";

/** With `proposed`, each value that differs from it says so. */
export function argumentList(values, proposed = values) {
  const value = (all, name) => (Object.hasOwn(all, name) ? all[name] : undefined);
  const row = (name) => {
    const [now, was] = [value(values, name), value(proposed, name)];
    if (JSON.stringify(now) === JSON.stringify(was)) return [name, asText(now)];
    const change = was === undefined ? "added" : `was ${JSON.stringify(was)}`;
    return [name, [h("mark", now === undefined ? "removed" : asText(now)), h("small", change)]];
  };
  return facts(Object.keys({ ...proposed, ...values }).map(row));
}

export class ArgumentEditor {
  #list = h("div");
  #closed = false;
  #proposed;

  constructor(proposed) {
    this.#proposed = proposed;
    this.original = JSON.stringify(proposed, null, 2);
    const attributes = { rows: 5, spellcheck: "false", "aria-label": "Arguments as JSON", oninput: () => this.update() };
    this.input = h("textarea.code", attributes, this.original);
    this.elements = [this.#list, h("details", h("summary", "Edit arguments"), this.input)];
    this.update();
  }

  /** The edited arguments, or null if they are as proposed. Throws if the text cannot be sent. */
  edits() {
    let values;
    try {
      values = parse(this.input.value);
    } catch (error) {
      throw new Error(`The edited arguments are not JSON: ${error.message}`);
    }
    if (values?.constructor !== Object || JSON.isRawJSON?.(values)) {
      throw new Error('The edited arguments must be one object, such as {"amount": 20}.');
    }
    return JSON.stringify(values) === JSON.stringify(this.#proposed) ? null : values;
  }

  update() {
    if (this.#closed) return;
    try {
      this.#show(this.edits());
    } catch (error) {
      fill(this.#list, h("p.problem", error.message));
    }
  }

  /** Show the arguments that were decided on, whatever was typed here. */
  close(edits) {
    this.#closed = true;
    this.#show(edits);
  }

  #show(edits) {
    fill(this.#list, argumentList(edits ?? this.#proposed, this.#proposed));
  }
}
