// One cluster: why it is not well, its tree, its rollout, doctor's findings and its Events.

const MACHINE_TONES = { "up to date": "good", outdated: "plain", "not ready": "bad", deleting: "unsure" };

/** The cluster that is open, if one is. Aborting ends its requests. */
let opened = null;

function openCluster(key) {
  opened = { key, requests: new AbortController() };
  fill(find("#causes"));
  for (const part of ["#tree", "#rollout", "#events"]) fill(find(part), note("Loading…"));
  drawHeading();
  keepLoading("details", 2000, drawDetails, ["#tree", "#rollout"]);
  keepLoading("events", 4000, drawEvents, ["#events"]);
  examine();
}

function closeCluster() {
  opened?.requests.abort();
  opened = null;
}

const note = (text) => make("p.faint", text);

/** Asks for one part of the open cluster and draws it. An error takes the place of the `parts`. */
async function load(part, draw, parts) {
  const { key, requests } = opened;
  try {
    const data = await ask(`clusters/${key}/${part}`, requests.signal);
    if (data.error) parts.forEach((each) => fill(find(each), make("p.bad.inked", withCode(data.error))));
    else draw(data);
  } catch {
    // The page has moved on, or the banner says that the server is gone.
  }
}

async function keepLoading(part, milliseconds, draw, parts) {
  for (const mine = opened; mine === opened; await pause(milliseconds)) {
    if (!document.hidden) await load(part, draw, parts);
  }
}

function examine() {
  fill(find("#findings"), note("Examining…"));
  load("findings", drawFindings, ["#findings"]);
}

function drawHeading() {
  const entry = fleet.entries.get(opened.key);
  const [namespace, name] = opened.key.split("/");
  fill(find("#cluster h1"), make("span.faint", `${namespace} / `), name);
  fill(find("#states"), entry ? healthPills(entry) : pill("Does not exist", "plain"));
  if (!entry) return [find("#facts"), find("#causes")].forEach((each) => fill(each));
  const { row } = entry;
  const labels = Object.entries(row.labels).map(([label, value]) => make("span.label", `${label}=${value}`));
  const facts = {
    Version: versions(entry.version),
    Class: row.class,
    Provider: row.provider,
    "Control plane": ready(row.controlPlane),
    Workers: ready(row.workers),
    "First expiry": expiry(row.firstExpiry),
    "Last backup": backup(row.lastBackup),
    Created: row.created && ago(row.created),
    Labels: labels.length > 0 && labels,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  fill(find("#facts"), known.map(([title, value]) => make("div", make("dt", title), make("dd", value))));
}

function drawDetails({ causes, tree, groups }) {
  fill(find("#causes"), causes.map(causeCard));
  fill(find("#tree"), make("ul.tree", treeItem(tree)));
  const change = fleet.entries.get(opened.key)?.row.rollout;
  const waits = ["Pending", "Halted"].includes(change?.state) && make("p.unsure.inked", `${change.state}: ${change.message}`);
  const legend = Object.entries(MACHINE_TONES).map(([state, tone]) => make("span", make(`i.machine.${tone}`), state));
  fill(find("#rollout"), waits, groups.length ? [...groups.map(group), make("p.legend.faint", legend)] : note("Nothing here makes Machines."));
}

function causeCard({ cause, subject }, position) {
  const title = position ? "Also" : cause.severity === "Waiting" ? "Waiting on" : "Root cause";
  const [first, ...rest] = cause.message.split("\n");
  return make(
    `section.cause.${TONES[cause.severity]}`,
    make("h2", title, make("span", subject), cause.since && make("span.faint", `for ${age(cause.since)}`)),
    make("p.lead", first.replace(/^\* /, "")),
    rest.length > 0 && make("pre", rest.join("\n")),
    cause.advice && make("p", make("strong", "What to do: "), withCode(cause.advice)),
  );
}

function treeItem(item) {
  const { names, replicas, notes, children, hidden } = item;
  const name = names.length > 1 ? make("strong", counted(names.length, "Machine")) : [make("span.faint", `${item.kind} `), make("strong", names[0])];
  const facts = [item.version, replicas && `${replicas.available}/${replicas.desired}`].filter(Boolean);
  const lines = notes.map(({ label, tone, lines }) =>
    make("pre.note", label && make(`span.${tone}.inked`, `${label}:${/^\s*\* /.test(lines[0]) ? "\n" : " "}`), lines.join("\n")));
  const below = [...children.map(treeItem), hidden > 0 && make("li", make("div.node.faint", `${hidden} more Machines`))];
  return make(
    "li",
    make("div.node", make("span.name", name), make("span.faint", facts.join(" · ")), item.status !== "-" && pill(item.status, item.tone)),
    lines,
    children.length > 0 && make("ul", below),
  );
}

function group({ kind, name, version, replicas, change, machines }) {
  const done = machines.length ? machines.filter(({ state }) => state === "up to date").length : replicas.upToDate;
  const squares = machines.map((machine) => {
    const text = `${machine.name}: ${machine.state}, ${machine.version ?? "no version"}`;
    return make(`i.machine.${MACHINE_TONES[machine.state]}`, { title: text, role: "img", "aria-label": text });
  });
  return make(
    "div.group",
    make("div.node", make("span.name", make("span.faint", `${kind} `), make("strong", name)), make("span.faint", version)),
    make("div.machines", squares, make("span", `${done} of ${replicas.desired} up to date and ready`)),
    change && make("pre.note", change),
  );
}

function drawFindings({ findings, unchecked, objects }) {
  const items = findings.map((each) =>
    make(
      "div.group",
      make("p", pill(each.severity, each.severity === "error" ? "bad" : "unsure"), " ", make("strong", each.code)),
      make("p", `${each.kind} ${each.name}: ${each.message}`),
      make("p.faint", each.consequence),
      make("p", make("strong", "Cure: "), withCode(each.cure)),
    ));
  const none = !items.length && make("p", pill("No findings", "good"), ` in ${counted(objects, "object")}`);
  fill(find("#findings"), items, none, unchecked.map((text) => note(`Not checked: ${text}`)));
}

function drawEvents({ events, more }) {
  const titles = make("tr", ["When", "Reason", "Object", "Message"].map((title) => make("th", { scope: "col" }, title)));
  const rows = events.map((each) =>
    make(
      "tr",
      make("td", ago(each.time)),
      make("td", each.warning ? pill(each.reason, "bad") : each.reason, each.count > 1 && ` ×${each.count}`),
      make("td", each.object),
      make("td.message", withCode(each.message)),
    ));
  const table = make("table", make("thead", titles), make("tbody", rows));
  fill(find("#events"), rows.length ? table : note("None. The server keeps Events for an hour."), more > 0 && note(`${more} older`));
}
