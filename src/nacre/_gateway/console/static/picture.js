// Draws programs, hosts and credentials in columns, with a line for each grant.

import { fill, h, plural, svg, visible } from "./dom.js";

const [ROW, BOX, TOP, CHAR, PAD] = [52, 38, 30, 7.6, 12];
const KINDS = {
  keyed: "with a credential",
  checked: "each request checked",
  open: "requests not checked",
  refused: "tried, and denied",
};

// The end of a host or a path is the part that tells whose it is.
function clipped(text, width) {
  const chars = [...visible(text)];
  const room = Math.floor((width - 2 * PAD) / CHAR);
  return chars.length > room ? `…${chars.slice(1 - room).join("")}` : chars.join("");
}

const unique = (items) => [...new Set(items)];
const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;

function edgesOf({ grants, refused }) {
  const joined = new Map();
  for (const grant of grants.flatMap((each) => each.programs.map((program) => ({ ...each, program })))) {
    const id = JSON.stringify([grant.program, grant.place]);
    const edge = joined.get(id) ?? { ...grant, notes: [] };
    edge.checked &&= grant.checked;
    edge.credentials = unique([...edge.credentials, ...grant.credentials]);
    edge.notes.push(`${grant.access} (${grant.rule})`);
    joined.set(id, edge);
  }
  const kind = (edge) => (!edge.checked ? "open" : edge.credentials.length ? "keyed" : "checked");
  return [
    ...[...joined.values()].map((edge) => ({ ...edge, kind: kind(edge) })),
    ...refused.map((edge) => ({ ...edge, kind: "refused", credentials: [], notes: [`denied ${plural(edge.count, "time")}`] })),
  ];
}

/** Each name lies level with the hosts that it leads to, as far as its neighbours let it. */
function levelled(names, wish, rows) {
  const sorted = names.toSorted((a, b) => wish(a) - wish(b));
  let last = -1;
  return new Map(sorted.map((name, at) => [name, (last = Math.min(Math.max(wish(name), last + 1), rows - sorted.length + at))]));
}

function draw(edges, width) {
  const wide = width >= 680;
  const order = (edge) => `${edge.kind === "refused" ? 2 : edge.credentials.length ? 0 : 1} ${edge.credentials} ${edge.place}`;
  const places = unique(edges.toSorted((a, b) => order(a).localeCompare(order(b))).map((edge) => edge.place));
  const [programs, keys] = [unique(edges.map((edge) => edge.program)), unique(edges.flatMap((edge) => edge.credentials))];
  const rows = Math.max(places.length, programs.length, wide ? keys.length : 0);
  const hostRows = new Map(places.map((place, at) => [place, at + (rows - places.length) / 2]));
  const column = (title, x, share, has, names) => {
    const wish = (name) => mean(edges.filter((edge) => has(edge, name)).map((edge) => hostRows.get(edge.place)));
    return { title, x: 1 + x * (width - 2), width: share * (width - 2), has, rows: levelled(names, wish, rows) };
  };
  const left = column("Program", 0, wide ? 0.24 : 0.4, (edge, name) => edge.program === name, programs);
  const middle = column("Host", wide ? 0.43 : 0.53, wide ? 0.28 : 0.47, (edge, name) => edge.place === name, places);
  const right = column("Credential", 0.82, 0.18, (edge, name) => edge.credentials.includes(name), keys);
  const y = (side, name) => TOP + side.rows.get(name) * ROW;

  const parts = []; // each element, with the edges that it belongs to
  const part = (element, own) => (parts.push([element, own]), element);
  const light = (chosen) => {
    for (const [element, own] of parts) element.classList.toggle("faded", Boolean(chosen) && !own.some((edge) => chosen.includes(edge)));
  };
  const wire = (kind, from, a, to, b, own, title) => {
    const bend = kind === "refused" ? 7 : 0; // so that it shows beside a grant made since
    const [x1, y1, x2, y2] = [from.x + from.width, y(from, a) + BOX / 2 + bend, to.x, y(to, b) + BOX / 2 + bend];
    const d = `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
    return part(svg(`path.wire.${kind}`, { d }, svg("title", visible(title))), own);
  };
  const box = (side, name) => {
    const own = edges.filter((edge) => side.has(edge, name));
    const carried = side === middle && !wide ? unique(own.flatMap((edge) => edge.credentials)).join(", ") : "";
    const kind = side === right ? "keyed" : own.every((edge) => edge.kind === "refused") ? "refused" : "plain";
    const [on, off] = [() => light(own), () => light(null)];
    const text = (name, level, words) => svg(name, { x: PAD, y: level }, clipped(words, side.width));
    const attributes = { transform: `translate(${side.x} ${y(side, name)})`, tabindex: 0, "aria-label": `${side.title} ${name}` };
    return part(
      svg(
        `g.node.${kind}`,
        { ...attributes, onmouseenter: on, onfocus: on, onmouseleave: off, onblur: off },
        svg("title", visible(name)),
        svg("rect", { width: side.width, height: BOX, rx: side === right ? BOX / 2 : 8 }),
        text("text", carried ? 16 : 23.5, name),
        carried && text("text.carried", 31, carried),
      ),
      own,
    );
  };
  const bindings = places.flatMap((place) =>
    keys.map((key) => [place, key, edges.filter((edge) => edge.place === place && edge.credentials.includes(key))]),
  );
  const sides = wide ? [left, middle, right] : [left, middle];
  const height = TOP + (rows || 1) * ROW - (ROW - BOX) + 2;
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Which program reaches which host" },
    edges.map((edge) => wire(edge.kind, left, edge.program, middle, edge.place, [edge], edge.notes.join("; "))),
    wide && bindings.map(([place, key, own]) => own.length && wire("keyed", middle, place, right, key, own, key)),
    sides.map((side) => [svg("text.column", { x: side.x, y: 14 }, side.title), [...side.rows.keys()].map((name) => box(side, name))]),
    wide && !keys.length && svg("text.none", { x: right.x, y: TOP + 23 }, "none"),
  );
}

export function picture(data) {
  const edges = edgesOf(data);
  if (!edges.length && !data.more) return h("p.dim", "No program may reach any host.");
  const canvas = h("div");
  let width;
  new ResizeObserver(() => {
    if (canvas.clientWidth && width !== (width = canvas.clientWidth)) requestAnimationFrame(() => fill(canvas, draw(edges, width)));
  }).observe(canvas);
  const legend = Object.entries(KINDS).map(([kind, words]) => edges.some((edge) => edge.kind === kind) && h(`span.${kind}`, words));
  return h("figure.picture", canvas, h("figcaption", legend, data.more && h("b", `${plural(data.more, "more grant")} not shown`)));
}
