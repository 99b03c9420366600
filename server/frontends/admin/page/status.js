// Renders the status page. Data from the gateway is inserted only as text nodes.

const getElement = (id) => document.getElementById(id);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

async function callApi(path, query = {}) {
  // The page's own URL can contain credentials, which fetch() rejects.
  const url = new URL(
    `api/${path}?${new URLSearchParams(query)}`,
    location.origin + location.pathname,
  );
  const response = await fetch(url, { headers: { "Subgate-Page": "1" } });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Protobuf's JSON mapping omits zeros, and encodes 64-bit integers and durations as strings.
const formatCount = (value = 0) => Number(value).toLocaleString("en");
const formatRate = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;

function formatScaled(value, units) {
  const [size, name] = units.findLast(([minimum]) => value >= minimum) ?? units[0];
  return `${Number((value / size).toPrecision(3))} ${name}`;
}
const formatBytes = (value = 0) =>
  formatScaled(value, [
    [1, "B"],
    [2 ** 10, "KiB"],
    [2 ** 20, "MiB"],
    [2 ** 30, "GiB"],
  ]);
const TIME_UNITS = [
  [1e-6, "µs"],
  [1e-3, "ms"],
  [1, "s"],
  [60, "min"],
  [3600, "h"],
  [86400, "d"],
];
const formatDuration = (value) =>
  value === undefined ? "–" : formatScaled(parseFloat(value), TIME_UNITS);
const formatDate = (value) => (value ? new Date(value).toLocaleString() : "–");
const getState = (row) => row.state.replace("STATE_", "").toLowerCase();
const highlightIf = (condition, text) => createElement("span", condition ? "bad" : "", text);
const isFailing = (row) => ["failing", "denied", "down"].includes(getState(row));

const CHARTS = [
  ["Messages per second", formatRate, 0, { in: "receivedPerSecond", out: "sentPerSecond" }],
  [
    "Request latency",
    formatDuration,
    undefined,
    { p50: "requestP50Seconds", p99: "requestP99Seconds" },
  ],
  ["Disk commit latency", formatDuration, undefined, { p99: "commitP99Seconds" }],
  ["Errors per second", formatRate, 0, { errors: "errorsPerSecond", dropped: "droppedPerSecond" }],
];

function renderChart(samples, [title, format, defaultValue, fields]) {
  const lines = Object.entries(fields).map(([name, field], index) => ({
    name,
    className: `series${index}`,
    values: samples.map((sample) => sample[field] ?? defaultValue),
  }));
  const maxValue = Math.max(0, ...lines.flatMap((line) => line.values.map((value) => value ?? 0)));
  const paths = lines.map(({ className, values }) => {
    const steps = values.map((value, i) => {
      if (value === undefined) return "";
      const point = `${120 - values.length + i} ${97 - (94 * value) / (maxValue || 1)}`;
      return values[i - 1] === undefined ? `M${point}h0` : `L${point}`;
    });
    return createSvgElement("path", { class: className, d: steps.join("") });
  });
  const legend = lines.map((line) =>
    createElement("span", line.className, `${line.name} ${format(line.values.at(-1))}`),
  );
  const scale = [maxValue ? `peak ${format(maxValue)}` : "", "last 2 min"];
  return createElement(
    "section",
    "",
    createElement("h2", "", title),
    createElement("div", "legend", ...legend),
    createSvgElement("svg", { viewBox: "0 0 120 100", preserveAspectRatio: "none" }, ...paths),
    createElement("div", "scale", ...scale.map((text) => createElement("span", "", text))),
  );
}

const TABLES = [
  [
    "Subscriptions",
    "subscriptions",
    "subscriptionCount",
    {
      Subjects: (row) => row.subjects.join(" "),
      "Queue group": (row) => row.queueGroup ?? "",
      Client: (row) => row.peer,
      Buffered: (row) =>
        highlightIf(
          Number(row.bufferedBytes) >= Number(row.bufferLimitBytes),
          `${formatBytes(row.bufferedBytes)} of ${formatBytes(row.bufferLimitBytes)}`,
        ),
      "Oldest message": (row) => formatDuration(row.oldestAge),
      "When full": (row) => (row.overflow === "OVERFLOW_PACE" ? "backpressure" : "drop oldest"),
    },
  ],
  [
    "Durables",
    "durables",
    "durableCount",
    {
      Name: (row) => row.config.name,
      Subjects: (row) => row.config.subjects.join(" "),
      Backlog: (row) => `${formatCount(row.backlogCount)} (${formatBytes(row.backlogBytes)})`,
      "Oldest message": (row) => formatDuration(row.oldestAge),
      "In flight": (row) => formatCount(row.inFlightCount),
      Consumers: (row) => formatCount(row.consumerCount),
      "Dead letters": (row) => highlightIf(row.deadLetterCount, formatCount(row.deadLetterCount)),
    },
  ],
  [
    "HTTP callbacks",
    "callbacks",
    "callbackCount",
    {
      Subject: (row) => row.subject,
      URL: (row) => row.url,
      State: (row) => highlightIf(isFailing(row), getState(row)),
      "Lease expires": (row) => formatDate(row.expireTime),
      Backlog: (row) => formatCount(row.backlogCount),
      "Dead letters": (row) => highlightIf(row.deadLetterCount, formatCount(row.deadLetterCount)),
      "Last error": (row) => row.lastError ?? "",
    },
  ],
  [
    "Followed URLs",
    "follows",
    "followCount",
    {
      URL: (row) => row.url,
      Subject: (row) => row.subject,
      State: (row) => highlightIf(isFailing(row), getState(row)),
      "Lease expires": (row) => formatDate(row.expireTime),
      "Last error": (row) => row.lastError ?? "",
    },
  ],
  [
    "Bridges",
    "bridges",
    null,
    {
      Name: (row) => row.name,
      Server: (row) => row.server,
      State: (row) => highlightIf(isFailing(row), getState(row)),
      In: (row) => formatCount(row.inCount),
      Out: (row) => formatCount(row.outCount),
      Failed: (row) => highlightIf(row.failedCount, formatCount(row.failedCount)),
      "Last error": (row) => row.lastError ?? "",
    },
  ],
];

function renderTable(status, [title, field, countField, columns]) {
  const rows = status[field] ?? [];
  const total = Number(status[countField] ?? rows.length);
  const note =
    total > rows.length ? `top ${rows.length} of ${formatCount(total)}` : formatCount(total);
  const section = createElement(
    "section",
    field,
    createElement("h2", "", title, createElement("small", "", note)),
  );
  if (rows.length === 0) return section;
  const createRow = (tag, cells) =>
    createElement("tr", "", ...cells.map((cell) => createElement(tag, "", cell)));
  const body = rows.map((row) =>
    createRow(
      "td",
      Object.values(columns).map((cell) => cell(row)),
    ),
  );
  section.append(createElement("table", "", createRow("th", Object.keys(columns)), ...body));
  return section;
}

function renderStatus(status) {
  getElement("summary").textContent =
    `${status.version}, uptime ${formatDuration(status.uptime)}, ` +
    `buffer memory ${formatBytes(status.bufferedBytes)} of ${formatBytes(status.memoryBudgetBytes)}`;
  getElement("charts").replaceChildren(
    ...CHARTS.map((chart) => renderChart(status.activity, chart)),
  );
  // Rendering the tables again would clear the user's selection.
  const selection = getSelection();
  if (!selection.isCollapsed && getElement("tables").contains(selection.anchorNode)) return;
  getElement("tables").replaceChildren(...TABLES.map((table) => renderTable(status, table)));
}

async function runRefreshLoop() {
  for (;;) {
    try {
      if (!document.hidden) renderStatus(await callApi("status"));
      getElement("problem").textContent = "";
    } catch (error) {
      getElement("problem").textContent = `Refresh failed: ${error.message}`;
    }
    await sleep(1000);
  }
}

function showMessages({ messages = [], notice }) {
  const list = getElement("messages");
  const now = new Date().toLocaleTimeString();
  if (notice.droppedCount) {
    list.prepend(
      createElement("li", "faint", `${formatCount(notice.droppedCount)} messages not shown`),
    );
  }
  for (const { subject, data = "" } of messages) {
    const text = new TextDecoder().decode(
      Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0)),
    );
    list.prepend(
      createElement(
        "li",
        "",
        createElement("time", "", now),
        createElement("b", "", subject),
        createElement("span", "", text),
      ),
    );
  }
  while (list.childElementCount > 200) list.lastChild.remove();
}

let runningTail = null;

function setTailState(tail, text, className = "") {
  runningTail = tail;
  getElement("tail").querySelector("button").textContent = tail ? "Stop" : "Start";
  Object.assign(getElement("tail-state"), { textContent: text, className });
}

async function runTail(subject) {
  const tail = {};
  setTailState(tail, "");
  getElement("messages").replaceChildren();
  try {
    const id = await callApi("tail/open", { subject });
    if (runningTail === tail) setTailState(tail, `Subscribed to ${subject}`);
    for (; runningTail === tail; await sleep(300)) showMessages(await callApi("tail/poll", { id }));
    await callApi("tail/close", { id });
  } catch (error) {
    if (runningTail === tail) setTailState(null, error.message, "bad");
  }
}

getElement("tail").addEventListener("submit", (event) => {
  event.preventDefault();
  if (runningTail) setTailState(null, "");
  else runTail(event.target.subject.value.trim());
});
runRefreshLoop();
