// Names and values come from the data, so they enter the page only as text nodes.
"use strict";

const POLL_MS = 2000, REDRAW_MS = 30000;
const MOST_FIELDS = 200, MOST_POINTS = 300, REASONS = 8, SLIGHT = 0.005, SHOWN_CLASSES = 5;
// The levels of the example alert rules.
const SHIFTED = 0.25, UNSEEN = 0.2, MORE_MISSING = 0.2;

const $ = id => document.getElementById(id);
const format = style => value => value == null ? "–" : style(value);
const count = format(n => Math.round(n).toLocaleString("en"));
const decimal = format(x => x.toFixed(3));
const percent = format(x => `${(100 * x).toFixed(x > 0 && x < 0.01 ? 2 : 1)}%`);
const duration = format(seconds => {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= 2 * s) ?? [1, "s"];
  return `${(seconds / size).toFixed(1)} ${unit}`;
});

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function fillTable(table, header, rows) {
  const cell = (content, i) => content instanceof Node ? content : element(i ? "td" : "th", {}, content);
  table.replaceChildren(
    element("thead", {}, header ? element("tr", {}, ...header.map(name => element("th", {}, name))) : ""),
    element("tbody", {}, ...rows.map(row => element("tr", {}, ...row.map(cell)))));
  return table;
}

function bar(share, className = "") {
  const filled = element("div", {className});
  filled.style.width = `${100 * share}%`;
  return element("td", {className: "bar"}, filled);
}

const flagged = (text, isBad) => element("td", {className: isBad ? "bad" : ""}, text);

async function ask(path, options) {
  const response = await fetch(path, {signal: AbortSignal.timeout(20000), ...options});
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// The figures

let before = null;
const losses = [];

// A server that does not learn has the labels' figures from its learner's latest checkpoint.
function withLearner({learner, ...status}) {
  if (!learner) return status;
  const isAsked = status.predictions > 0;
  const classes = Object.entries(status.classes).map(([name, own]) => [
    name, {...own, ...learner.classes[name], ...(isAsked && {predicted_share: own.predicted_share})}]);
  const features = isAsked ? status.features : learner.features ?? {};
  return {...learner, ...status, classes: Object.fromEntries(classes), features, learner};
}

function showSource({learner, predictions}) {
  $("source").hidden = !learner;
  const when = learner?.time ? `, saved at ${new Date(1000 * learner.time).toLocaleString("en-GB")}` : "";
  const which = predictions ? "The figures that need labels" : "Nothing has been asked here yet. The figures";
  $("source").textContent = `${which} are from the learner's latest checkpoint${when}.`;
}

function showTiles(status) {
  const rolling = status.rolling ?? {}, join = status.join;
  const seconds = before ? status.seconds - before.seconds : 0;
  const rate = seconds > 0 ? `${count((status.predictions - before.predictions) / seconds)} a second` : "";
  const tiles = [
    ["Predictions", count(status.predictions), rate],
    ["Rows learned", count(status.model_rows), `held in ${(status.model_bytes / 2 ** 20).toFixed(1)} MiB`],
  ];
  if (rolling.log_loss != null) {
    tiles.push(["Log loss", decimal(rolling.log_loss), `frequencies: ${decimal(rolling.majority_log_loss)}`]);
    tiles.push(rolling.positive == null
      ? ["Error", percent(rolling.error), `last ${count(rolling.rows)} labels`]
      : ["PR area", decimal(rolling.pr_auc), `for ${rolling.positive}`]);
  }
  if (join) {
    tiles.push(["Waiting events", count(join.waiting), `${count(join.open)} are not scored yet`]);
    if (join.report_ratio != null) tiles.push(["Reports", `× ${join.report_ratio.toFixed(2)}`, "their usual rate"]);
    tiles.push(["Label lateness", duration(join.lateness_median_seconds),
      `95% within ${duration(join.lateness_p95_seconds)}`]);
  }
  tiles.push(["Bad requests", count(status.rejected), "unreadable rows"]);
  $("tiles").replaceChildren(...tiles.map(([name, value, note]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value), element("dd", {}, note))));
}

function showClasses(status) {
  const hasLabels = status.rolling?.rows > 0;
  const columns = [["Learned", "learned_share"], ["Predicted", "predicted_share"], ...(hasLabels
    ? [["True", "true_share"], ["Precision", "precision"], ["Recall", "recall"]]
    : [["Mean probability", "mean_probability"]])];
  $("classes-note").textContent = hasLabels
    ? `Shares of the learned rows, the latest predictions, and the last ${count(status.rolling.rows)} labels.`
      + (status.rolling.threshold == null ? "" : ` The threshold is ${percent(status.rolling.threshold)}.`)
    : "Shares of the learned rows and of the latest predictions.";
  fillTable($("classes"), ["Class", ...columns.map(([title]) => title)], Object.entries(status.classes).map(
    ([name, figures]) => [name, ...columns.map(([, key]) => percent(figures[key]))]));
}

function showFeatures(status) {
  const features = Object.entries(status.features);
  $("features-note").textContent = features.length
    ? `The latest rows against the learned counts. A shift (PSI) above ${SHIFTED} is large.`
    : "No rows have been predicted yet.";
  fillTable($("features"), features.length && ["Feature", "Missing", "Unseen", "Shift", ""], features.map(
    ([name, f]) => [
      name,
      flagged(percent(f.missing_share), f.missing_share - f.learned_missing_share > MORE_MISSING),
      flagged(percent(f.unseen_share), f.unseen_share > UNSEEN),
      flagged(decimal(f.shift), f.shift > SHIFTED),
      bar(Math.min(f.shift ?? 0, 1), f.shift > SHIFTED ? "against" : ""),
    ]));
}

function showCalibration({calibration = [], positive} = {}) {
  $("calibration-card").hidden = !calibration.length;
  $("calibration-note").textContent =
    `How often ${positive ?? "the predicted class"} came true, by the probability that it was given.`;
  fillTable($("calibration"), ["Mean probability", "Rows", "Came true", ""], calibration.map(
    level => [percent(level.probability), count(level.rows), percent(level.share), bar(level.share)]));
}

function showLabels(join) {
  $("labels-card").hidden = !join;
  const counts = Object.entries(join ?? {}).filter(([name, value]) => value && !/^lateness|ratio$/.test(name));
  fillTable($("labels"), null, counts.map(([name, value]) => [name.replaceAll("_", " "), count(value)]));
}

function showLoss({log_loss: model, majority_log_loss: baseline} = {}) {
  if (model == null || baseline == null) return;
  losses.push({model, baseline});
  losses.splice(0, losses.length - MOST_POINTS);
  const shape = (tag, attributes, text = "") => {
    const node = document.createElementNS($("loss").namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(text);
    return node;
  };
  const top = 1.1 * Math.max(...losses.flatMap(Object.values), 0.001);
  const x = i => 44 + 372 * i / Math.max(losses.length - 1, 1), y = loss => 122 - 114 * loss / top;
  const points = losses.length > 1 ? losses : [losses[0], losses[0]];
  $("loss").replaceChildren(
    ...[0, top / 2, top].flatMap(level => [
      shape("line", {x1: 44, x2: 416, y1: y(level), y2: y(level)}),
      shape("text", {x: 0, y: y(level) + 4}, decimal(level))]),
    ...["baseline", "model"].map(which =>
      shape("polyline", {class: which, points: points.map((point, i) => `${x(i)},${y(point[which])}`).join(" ")})));
  $("loss-card").hidden = false;
}

function showWarnings(status) {
  const warning = status.rolling?.warning, versions = status.versions;
  const texts = [
    status.failure,
    warning && `Over the latest labels, ${warning}.`,
    versions?.holding && `The guard holds back version ${versions.latest}: ${versions.reason}. `
      + `Version ${versions.served} still answers.`,
  ].filter(Boolean);
  if (texts.join("") !== $("warnings").textContent) {  // or a screen reader would say them again
    $("warnings").replaceChildren(...texts.map(text => element("li", {}, text)));
  }
}

// The model

let columns = [], threshold = null, modelRows = null, drawnAt = -Infinity;

function showModel(model) {
  $("name").textContent = model.name;
  document.title = `${model.name} – streambnc`;
  $("about").textContent = `${model.classifier}, predicting ${model.target ?? "the class"} `
    + (model.features.length ? `from ${count(model.features.length)} features` : "once labels have come");
  threshold = model.threshold;
  $("member").textContent = model.n_networks > 1 ? `This is the first of ${model.n_networks} networks.` : "";
  $("drawing").hidden = $("whole").hidden = !model.features.length;
  for (const name of ["network", "overview"]) $(name).src = `${name}.svg?${Date.now()}`;
  const known = new Set(columns.map(({name}) => name));  // fields stay as they are: someone may be typing
  for (const column of model.columns.filter(({name}) => !known.has(name)).slice(0, MOST_FIELDS - known.size)) {
    const choices = element("datalist", {id: `choices-${columns.length}`},
      ...column.examples.map(value => element("option", {value})));
    const placeholder = column.type === "time" ? "2024-01-31 12:00" : column.type;
    const input = element("input", {placeholder, autocomplete: "off", autocapitalize: "off"});
    input.setAttribute("list", choices.id);
    $("fields").append(element("label", {}, column.name, input, choices));
    columns.push({name: column.name, input});
  }
}

async function refresh() {
  try {
    const status = withLearner(await ask("status"));
    if (Date.now() - drawnAt > REDRAW_MS || (!columns.length && status.model_rows !== modelRows)) {
      showModel(await ask("model"));
      [modelRows, drawnAt] = [status.model_rows, Date.now()];
    }
    [showWarnings, showSource, showTiles, showClasses, showFeatures].forEach(show => show(status));
    [showLoss, showCalibration].forEach(show => show(status.rolling));
    showLabels(status.join);
    before = status;
    Object.assign($("state"), {textContent: "live", className: "live"});
  } catch (error) {
    console.error(error);
    Object.assign($("state"), {textContent: "no answer from the server", className: ""});
  }
  document.body.classList.toggle("stale", !$("state").className);
  setTimeout(refresh, POLL_MS);
}

// The form

function answerParts({prediction, probabilities, against, reasons: all = []}) {
  const reasons = all.filter(reason => Math.abs(reason.log_odds) >= SLIGHT);
  if (prediction == null) return [element("p", {}, "The model has learned no label yet.")];
  const likeliest = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, SHOWN_CLASSES);
  const largest = Math.max(...reasons.map(reason => Math.abs(reason.log_odds)), 1e-9);
  const parts = [
    element("h3", {}, String(prediction)),
    threshold ? element("p", {}, `${threshold.class} is predicted from ${percent(threshold.level)} up.`) : "",
    fillTable(element("table", {}), null, likeliest.map(([name, p]) => [name, percent(p), bar(p)])),
  ];
  if (!reasons.length) return parts;
  return [
    ...parts,
    element("p", {}, "Reasons, in log odds: for ", element("span", {className: "key model"}, String(prediction)),
      ", and for ", element("span", {className: "key baseline"}, String(against))),
    fillTable(element("table", {id: "reasons"}), null, reasons.map(({feature, value, log_odds: odds}) => [
      value == null ? `${feature} is missing` : `${feature} = ${value}`,
      `${odds < 0 ? "−" : "+"}${Math.abs(odds).toFixed(2)}`,
      bar(Math.abs(odds) / largest, odds < 0 ? "against" : ""),
    ])),
  ];
}

$("form").addEventListener("submit", async event => {
  event.preventDefault();
  // Fields go as text, which the server reads as it would a CSV file's cells.
  const filled = columns.filter(({input}) => input.value.trim()).map(({name, input}) => [name, input.value]);
  const pasted = $("json").closest("details").open && $("json").value.trim();
  const body = pasted || JSON.stringify(Object.fromEntries(filled));
  try {
    const answers = await ask(`predict?explain=${REASONS}&trial=true`, {method: "POST", body});
    $("answer").replaceChildren(...[answers].flat().slice(0, 10).flatMap(answerParts));
  } catch (error) {
    $("answer").replaceChildren(element("p", {className: "error"}, error.message));
  }
});

refresh();
