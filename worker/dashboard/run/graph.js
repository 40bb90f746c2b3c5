// A team as a graph, from the top down: members in rows by their distance from the task.

import { h, svg } from "../dom.js";

const [WIDTH, ROW, NODE_HEIGHT, PER_ROW, LETTER, CROWDED] = [330, 58, 30, 3, 8, 8];
const [TASK, RESULT] = [Symbol("task"), Symbol("result")];

function rows(names, edges) {
  const levels = [[TASK]];
  const left = new Set(names);
  while (left.size) {
    const reached = [...left].filter((name) => edges.some(([from, to]) => to === name && levels.at(-1).includes(from)));
    levels.push(reached.length ? reached : [...left]);
    for (const name of levels.at(-1)) left.delete(name);
  }
  if (edges.some(([, to]) => to === RESULT)) levels.push([RESULT]);
  return levels.flatMap((level) => [...Map.groupBy(level, (_, index) => Math.floor(index / PER_ROW)).values()]);
}

function layout(names, edges) {
  const places = new Map();
  for (const [row, level] of rows(names, edges).entries()) {
    for (const [column, name] of level.entries()) {
      const end = typeof name === "symbol";
      const [x, y] = [(WIDTH * (column + 0.5)) / level.length, 12 + row * ROW];
      places.set(name, { x, y, half: end ? 10 : NODE_HEIGHT / 2, width: end ? 52 : level.length > 2 ? 96 : 124 });
    }
  }
  return places;
}

function curve(a, b) {
  if (a.y === b.y) {
    const side = Math.sign(b.x - a.x);
    const y = a.y + side * a.half;
    return `M${a.x + side * 24},${y} Q${(a.x + b.x) / 2},${y + side * 22} ${b.x - side * 24},${y + side * 2}`;
  }
  if (Math.abs(b.y - a.y) > ROW && a.x === b.x) {
    const side = Math.sign(a.y - b.y);
    const [from, to, out] = [a.x + (side * a.width) / 2, b.x + side * (b.width / 2 + 2), a.x + side * 115];
    return `M${from},${a.y} C${out},${a.y} ${out},${b.y} ${to},${b.y}`;
  }
  const down = Math.sign(b.y - a.y);
  const [shift, from, to] = [down > 0 ? 0 : 16, a.y + down * a.half, b.y - down * (b.half + 2)];
  const lean = Math.sign(a.x - b.x) * 14;
  return `M${a.x + shift - lean},${from} L${b.x + shift + lean},${to}`;
}

function drawing(team, members, { active, waiting, colour }) {
  const edges = team.edges.map(([from, to]) => [from ?? TASK, to ?? RESULT]);
  const places = layout(team.members, edges);
  const holds = (names, name) =>
    names.includes(name) || (members.get(name)?.edges.length > 0 && members.get(name).members.some((part) => holds(names, part)));

  function node([name, { x, y, half, width }]) {
    const box = svg("rect", { x: x - width / 2, y: y - half, width, height: half * 2, rx: half > 10 ? 8 : 10 });
    if (typeof name === "symbol") return svg("g.end", box, svg("text", { x, y }, name.description));
    const letters = [...name];
    const room = Math.floor(width / LETTER);
    const label = letters.length > room ? `${letters.slice(0, room - 1).join("")}…` : name;
    const state = holds(active, name) ? "active" : holds(waiting, name) ? "waiting" : "idle";
    const about = svg("title", `${name} (${state})\n${members.get(name)?.description ?? ""}`);
    return svg("g.member", { "data-state": state, style: colour(name) }, about, box, svg("text", { x, y }, label));
  }

  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const drawn = edges.filter(([from, to]) => from !== to && places.has(from) && places.has(to));

  // In a crowded graph, only the ways on from the active members stand out.
  function edge([from, to]) {
    const faint = drawn.length > CROWDED && !holds(active, from);
    const d = curve(places.get(from), places.get(to));
    return svg(faint ? "path.edge.faint" : "path.edge", { d, "marker-end": "url(#arrow)" });
  }

  return svg(
    "svg.graph",
    { viewBox: `0 0 ${WIDTH} ${[...places.values()].at(-1).y + 24}`, role: "img", "aria-label": `The team ${team.name}` },
    svg("marker", arrow, svg("path", { d: "M0,0 L8,4 L0,8 z" })),
    drawn.map(edge),
    [...places].map(node),
  );
}

/** The team, then each team that is nested in it. */
export function teamGraphs(name, members, looks) {
  if (!members.has(name)) return h("p.muted", "No running app describes this team.");
  const teams = new Set([members.get(name)]);
  for (const team of teams) {
    for (const part of team.members) if (members.get(part)?.edges.length) teams.add(members.get(part));
  }
  return [...teams].map((team, index) => [index > 0 && h("h3", team.name), drawing(team, members, looks)]);
}
