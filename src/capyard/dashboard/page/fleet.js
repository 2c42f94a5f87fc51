// The table of all clusters. Only the rows near the screen exist, and a row is drawn again only if it has changed.

const PAGE = 100;
const GRAVITY = Object.keys(TONES);

const fleet = {
  entries: new Map(),
  knowsBackups: true,
  isLoaded: false,
  group: "all",
  order: { column: "Health", sign: 1 },
  limit: PAGE,
};

const GROUPS = {
  all: { title: "All clusters", tone: "plain", has: () => true },
  bad: { title: "Need attention", tone: "bad", has: (row) => TONES[row.health] === "bad" || row.health === "Unknown" },
  busy: { title: "Changing", tone: "busy", has: (row) => TONES[row.health] === "busy" || Boolean(row.rollout) },
  stopped: { title: "Paused or held", tone: "unsure", has: (row) => row.paused || row.held },
  good: { title: "Healthy", tone: "good", has: (row) => row.health === "Healthy" },
};

const keyOf = (row) => `${row.namespace}/${row.name}`;
const share = ({ ready, desired }) => (desired ? ready / desired : 2);

// For each column, what it sorts by, and its cell.
const COLUMNS = {
  Cluster: [({ row }) => row.name, ({ row }) => [make("a", { href: `#/${keyOf(row)}` }, row.name), make("small", row.namespace)]],
  Health: [({ row }) => GRAVITY.indexOf(row.health), healthPills],
  Version: [({ version }) => version, ({ row, version }) => [versions(version), row.class && make("small", row.class)]],
  Control: [({ row }) => share(row.controlPlane), ({ row }) => ready(row.controlPlane)],
  Workers: [({ row }) => share(row.workers), ({ row }) => ready(row.workers)],
  Rollout: [({ rollout }) => rollout || "~", rolloutCell],
  Expiry: [({ row }) => row.firstExpiry ?? "9", ({ row }) => expiry(row.firstExpiry)],
  Backup: [({ row }) => row.lastBackup ?? "", ({ row }) => backup(row.lastBackup)],
  Cause: [({ cause }) => cause || "~", causeCell],
};

function versions(text) {
  return text ? text.replaceAll(",", ", ").replace("->", " → ") : dash();
}

function healthPills({ row, stopped }) {
  const more = stopped.split(",").filter((word) => word && word !== row.health.toLowerCase());
  return [pill(row.health), ...more.map((word) => pill(word, "unsure"))];
}

function rolloutCell({ row, rollout }) {
  if (!row.rollout) return dash();
  const { done, total } = row.rollout;
  const bar = rollout.includes("/") && make(`progress.${TONES[row.health]}`, { value: done, max: total || 1, "aria-hidden": true });
  return [make("span", { title: row.rollout.message }, rollout), bar];
}

function causeCell({ row, cause }) {
  if (!row.cause || row.cause.kind === "Cluster") return make("span.clamped", { title: cause }, cause || dash());
  const split = cause.indexOf(": ");
  return [make("span.clamped", { title: cause }, cause.slice(split + 2)), make("small", cause.slice(0, split))];
}

/** Takes in one answer of the server. */
function updateFleet({ clusters, keys, knowsBackups }) {
  for (const entry of clusters) {
    const { row } = entry;
    const labels = Object.entries(row.labels).map(([name, value]) => `${name}=${value}`);
    const words = [keyOf(row), row.health, row.class, row.provider, entry.version, entry.rollout, entry.stopped, entry.cause];
    entry.text = [...words, ...labels].join(" ").toLowerCase();
    entry.element = fleet.entries.get(keyOf(row))?.element;
    fleet.entries.set(keyOf(row), entry);
  }
  if (keys) fleet.entries = new Map(keys.map((key) => [key, fleet.entries.get(key)]));
  Object.assign(fleet, { knowsBackups, isLoaded: true });
}

function rowElement(entry) {
  const cells = Object.values(COLUMNS);
  entry.element ??= make("tr", cells.map(() => make("td")));
  if (!(Date.now() - entry.drawnAt < 5000)) {
    cells.forEach(([, cell], position) => fill(entry.element.cells[position], cell(entry)));
    entry.drawnAt = Date.now();
  }
  return entry.element;
}

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? a - b : (a === "~") - (b === "~") || collator.compare(a, b));

function drawFleet() {
  if (!fleet.isLoaded) return;
  const terms = find("#filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matching = [...fleet.entries.values()].filter((entry) => terms.every((term) => entry.text.includes(term)));
  for (const tile of find("#tiles").children) {
    const number = matching.filter(({ row }) => GROUPS[tile.value].has(row)).length;
    tile.querySelector("strong").textContent = number.toLocaleString("en");
    tile.classList.toggle("none", !number);
    tile.ariaPressed = tile.value === fleet.group;
  }
  const [by] = COLUMNS[fleet.order.column];
  const chosen = matching.filter(({ row }) => GROUPS[fleet.group].has(row));
  chosen.sort((a, b) => fleet.order.sign * compare(by(a), by(b)));
  placeRows(chosen.slice(0, fleet.limit).map(rowElement));

  const all = counted(fleet.entries.size, "cluster");
  fill(find("#count"), chosen.length === fleet.entries.size ? all : `${chosen.length.toLocaleString("en")} of ${all}`);
  find("#more").hidden = chosen.length <= fleet.limit;
  find("#empty").hidden = chosen.length > 0;
  fill(find("#empty"), withCode(fleet.entries.size ? "No cluster matches." : "There are no clusters yet. `capyard generate cluster` writes one."));
}

/** Moves only the rows that are out of place, and keeps the keyboard's focus on its row. */
function placeRows(rows) {
  const body = find("#clusters tbody");
  const [focused, wanted] = [document.activeElement, new Set(rows)];
  const link = body.contains(focused) && focused.closest("tr");
  [...body.rows].filter((row) => !wanted.has(row)).forEach((row) => row.remove());
  let next = body.firstElementChild;
  for (const row of rows) {
    if (row === next) next = next.nextElementSibling;
    else body.insertBefore(row, next);
  }
  if (link && document.activeElement !== focused) link.querySelector("a").focus({ preventScroll: true });
}

function choose(changes) {
  Object.assign(fleet, { limit: PAGE }, changes);
  for (const header of find("#clusters thead tr").cells) {
    const direction = fleet.order.sign > 0 ? "ascending" : "descending";
    header.ariaSort = header.textContent === fleet.order.column ? direction : null;
  }
  drawFleet();
}

function showMore() {
  fleet.limit += PAGE;
  drawFleet();
}

function moveFocus(step) {
  const row = document.activeElement.closest("#clusters tbody tr");
  const target = row ? (step > 0 ? row.nextElementSibling : row.previousElementSibling) : find("#clusters tbody tr");
  (target?.querySelector("a") ?? (step < 0 ? find("#filter") : null))?.focus();
}

function setUpFleet() {
  for (const [group, { title, tone }] of Object.entries(GROUPS)) {
    const tile = make(`button.tile.${tone}`, { type: "button", value: group }, make("strong", "–"), title);
    tile.onclick = () => choose({ group: fleet.group === group ? "all" : group });
    find("#tiles").append(tile);
  }
  for (const column of Object.keys(COLUMNS)) {
    const button = make("button", { type: "button" }, column);
    button.onclick = () => choose({ order: { column, sign: fleet.order.column === column ? -fleet.order.sign : 1 } });
    find("#clusters thead tr").append(make("th", { scope: "col", id: `by-${column.toLowerCase()}` }, button));
  }
  find("#filter").oninput = () => choose({});
  find("#more").onclick = showMore;
  new IntersectionObserver(([{ isIntersecting }]) => isIntersecting && showMore(), { rootMargin: "600px" }).observe(find("#more"));
  find("#clusters tbody").onclick = ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr").querySelector("a").click();
  };
  choose({});
}
