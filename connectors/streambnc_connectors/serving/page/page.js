// Names and values come from the data, so they enter the page only as text nodes.
"use strict";

const POLL_MS = 2000, REDRAW_MS = 30000;
const MOST_FIELDS = 200, MOST_POINTS = 300, REASONS = 8, SLIGHT = 0.005, SHOWN_CLASSES = 5;
const SMALLEST_SCALE = 0.8, NARROW = matchMedia("(max-width: 560px)");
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
const moment = seconds => new Date(1000 * seconds).toLocaleString("en-GB", {dateStyle: "medium", timeStyle: "medium"});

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
  const isAsked = status.isAsked = Object.keys(status.features).length > 0;
  if (!learner) return status;
  const classes = Object.entries(status.classes).map(([name, own]) => [
    name, {...own, ...learner.classes[name], ...(isAsked && {predicted_share: own.predicted_share})}]);
  const features = isAsked ? status.features : learner.features ?? {};
  return {...learner, ...status, classes: Object.fromEntries(classes), features, learner};
}

// While the guard holds, the scores come from labels that it does not believe.
function whoseScores({versions, join}) {
  if (!versions?.holding) return "";
  return "The scores below are on the labels that the guard distrusts. " + (join
    ? `They are of the answers given: the learner's before the hold, and version ${versions.served}'s since.`
    : `They are of the held version ${versions.latest}, not of version ${versions.served}, which answers.`);
}

function showSource({learner, isAsked, rolling}) {
  const when = learner?.time ? `, saved on ${moment(learner.time)}` : "";
  const which = isAsked ? "The figures that need labels" : "Nothing has been asked of this model yet. The figures";
  $("source").textContent = learner ? `${which} are from the learner's latest checkpoint${when}.`
    : rolling?.rows ? "The scores are over the latest labels, also those from before this server started." : "";
}

function showTiles(status) {
  const rolling = status.rolling ?? {}, join = status.join, since = `since ${moment(status.started)}`;
  const seconds = status.started === before?.started ? status.seconds - before.seconds : 0;
  const rate = seconds > 0 ? `${count((status.predictions - before.predictions) / seconds)} a second` : "";
  const tiles = [], tile = (name, value, ...notes) => tiles.push(element("div", {}, element("dt", {}, name),
    ...[value, ...notes].filter(Boolean).map(text => element("dd", {}, text))));
  const score = (...parts) => {
    const isDoubted = status.versions?.holding;
    tile(...parts, `${isDoubted ? "distrusted labels: the " : ""}last ${count(rolling.rows)}${isDoubted ? "" : " labels"}`);
    tiles.at(-1).className = isDoubted ? "doubted" : "";
  };
  const age = status.model_time && `saved ${duration(status.model_age_seconds)} ago`;
  tile("Version", status.model_version ?? "–", age ?? "not saved yet");
  tile("Rows learned", count(status.model_rows), "in the model's life",
    `held in ${Math.max(status.model_bytes / 2 ** 20, 0.1).toFixed(1)} MiB`);
  tile("Predictions", count(status.predictions), since, rate);
  if (rolling.log_loss != null) {
    score("Log loss", decimal(rolling.log_loss), `frequencies: ${decimal(rolling.majority_log_loss)}`);
    if (rolling.positive == null) score("Error", percent(rolling.error));
    else score("PR area", decimal(rolling.pr_auc), `for ${rolling.positive}`);
  }
  if (join) {
    tile("Waiting events", count(join.waiting), `${count(join.open)} are open: in no score yet`);
    tile("Corrections", count(join.corrections), "since the first event");
    if (join.report_ratio != null) tile("Reports", `× ${join.report_ratio.toFixed(2)}`, "their usual rate, lately");
    tile("Label lateness", duration(join.lateness_median_seconds),
      `95% of the latest within ${duration(join.lateness_p95_seconds)}`);
  }
  tile("Bad requests", count(status.rejected), since);
  $("tiles").replaceChildren(...tiles);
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

// Each is above 1 where its alert would fire.
const excesses = f =>
  [(f.missing_share - f.learned_missing_share) / MORE_MISSING, f.unseen_share / UNSEEN, f.shift / SHIFTED];

function showFeatures(status) {
  const features = Object.entries(status.features).map(([name, f]) => {
    const worst = Math.max(...excesses(f));
    return {name, f, rank: worst > 1 ? worst : 0};
  }).sort((a, b) => b.rank - a.rank);
  const nOdd = features.filter(({rank}) => rank).length;
  const which = status.isAsked ? `The latest rows since ${moment(status.watched_since)},` : "The learner's latest rows";
  $("features-note").textContent = features.length
    ? `${which} against the learned counts. A shift (PSI) above ${SHIFTED} is large. `
      + `Standing out${nOdd ? ", and listed first" : ""}: ${count(nOdd)} of ${count(features.length)}.`
    : `No rows have been predicted since ${moment(status.watched_since)}.`;
  fillTable($("features"), features.length && ["Feature", "Missing", "Unseen", "Shift", ""], features.map(
    ({name, f}) => [
      name,
      ...[percent(f.missing_share), percent(f.unseen_share), decimal(f.shift)].map(
        (text, i) => flagged(text, excesses(f)[i] > 1)),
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
  $("loss-card").hidden = model == null || baseline == null;
  if ($("loss-card").hidden) return;
  losses.push({model, baseline});
  losses.splice(0, losses.length - MOST_POINTS);
  const shape = (tag, attributes, text = "") => {
    const node = document.createElementNS($("loss").namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(text);
    return node;
  };
  const top = 1.1 * Math.max(...losses.flatMap(Object.values), 0.001);
  const right = $("loss").clientWidth - 4;
  const x = i => 44 + (right - 44) * i / Math.max(losses.length - 1, 1), y = loss => 122 - 114 * loss / top;
  const points = losses.length > 1 ? losses : [losses[0], losses[0]];
  $("loss").replaceChildren(
    ...[0, top / 2, top].flatMap(level => [
      shape("line", {x1: 44, x2: right, y1: y(level), y2: y(level)}),
      shape("text", {x: 0, y: y(level) + 4}, decimal(level))]),
    ...["baseline", "model"].map(which =>
      shape("polyline", {class: which, points: points.map((point, i) => `${x(i)},${y(point[which])}`).join(" ")})));
}

function showWarnings(status) {
  const warning = status.rolling?.warning, versions = status.versions;
  const texts = [
    status.failure,
    status.reload_failure && `The newer model file cannot be used: ${status.reload_failure}. `
      + `Version ${status.model_version} still answers.`,
    versions?.holding && `The guard holds back version ${versions.latest}: ${versions.reason}. `
      + `Version ${versions.served} still answers. ${whoseScores(status)}`,
    warning && `Over the latest labels, ${warning}.`,
  ].filter(Boolean);
  if (texts.join("") !== $("warnings").textContent) {  // or a screen reader would say them again
    $("warnings").replaceChildren(...texts.map(text => element("li", {}, text)));
  }
}

// The model

let columns = new Map(), threshold = null, drawnAt = -Infinity;

function showModel(model) {
  $("name").textContent = model.name;
  document.title = `${model.name} – streambnc`;
  $("about").textContent = `${model.classifier}, predicting ${model.target ?? "the class"} `
    + (model.features.length ? `from ${count(model.features.length)} features` : "once labels have come");
  threshold = model.threshold;
  $("member").textContent = model.n_networks > 1 ? `This is the first of ${model.n_networks} networks.` : "";
  $("drawing").hidden = $("whole").hidden = !model.features.length;
  showPictures();
  showFields(model.columns);
}

// A picture stays until the next one has come.
const coming = {};

function showPictures() {
  for (const id of ["network", "overview"]) {
    const src = `${id}.svg?${NARROW.matches ? "narrow&" : ""}${Date.now()}`;
    const image = coming[id] = element("img", {id, alt: $(id).alt, src, onload() {
      image.style.minWidth = `${SMALLEST_SCALE * image.naturalWidth}px`;
      if (image === coming[id]) $(id).replaceWith(image);
    }});
  }
}

// A field that the model still has stays where it is: someone may be typing.
function showFields(wanted) {
  const names = new Set(wanted.map(({name}) => name));
  for (const [name, input] of columns) {
    if (!names.has(name) && columns.delete(name)) input.parentNode.remove();
  }
  for (const {name, type, examples} of wanted) {
    if (!columns.has(name) && columns.size < MOST_FIELDS) {
      const input = element("input", {autocomplete: "off", autocapitalize: "off"});
      const choices = element("datalist", {id: `choices-${Math.random()}`});
      input.setAttribute("list", choices.id);
      $("fields").append(element("label", {}, name, input, choices));
      columns.set(name, input);
    }
    const input = columns.get(name);
    if (input) input.placeholder = type === "time" ? "2024-01-31 12:00" : type;
    input?.list.replaceChildren(...examples.map(value => element("option", {value})));
  }
}

async function refresh() {
  try {
    const status = withLearner(await ask("status"));
    const isAnother = status.watched_since !== before?.watched_since;
    if (isAnother) {
      losses.length = 0;
      if (before) $("answer").replaceChildren();
    }
    const hasBegun = !columns.size && status.model_rows !== before?.model_rows;
    if (isAnother || hasBegun || Date.now() - drawnAt > REDRAW_MS) {
      showModel(await ask("model"));
      drawnAt = Date.now();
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
    fillTable(element("table", {className: "reasons"}), null, reasons.map(({feature, value, log_odds: odds}) => [
      value == null ? `${feature} is missing` : `${feature} = ${value}`,
      `${odds < 0 ? "−" : "+"}${Math.abs(odds).toFixed(2)}`,
      bar(Math.abs(odds) / largest, odds < 0 ? "against" : ""),
    ])),
  ];
}

// One of several answers: a line that opens.
function folded(answer, place) {
  const [head, ...rest] = answerParts(answer), chance = answer.probabilities[answer.prediction];
  return element("details", {},
    element("summary", {}, `Row ${place + 1}: `, head, chance == null ? "" : ` ${percent(chance)}`), ...rest);
}

$("form").addEventListener("submit", async event => {
  event.preventDefault();
  // Fields go as text, which the server reads as it would a CSV file's cells.
  const filled = [...columns].map(([name, input]) => [name, input.value]).filter(([, value]) => value.trim());
  const pasted = $("json").closest("details").open && $("json").value.trim();
  const body = pasted || JSON.stringify(Object.fromEntries(filled));
  try {
    const answers = await ask(`predict?explain=${REASONS}&trial=true`, {method: "POST", body});
    $("answer").replaceChildren(...Array.isArray(answers) ? answers.map(folded) : answerParts(answers));
  } catch (error) {
    $("answer").replaceChildren(element("p", {className: "error"}, error.message));
  }
});

$("all").hidden = !/\/models\/[^/]+\/$/.test(location.pathname);
NARROW.addEventListener("change", showPictures);
refresh();
