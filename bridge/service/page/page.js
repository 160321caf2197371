// Strings from a model are inserted as text, never as markup.
const $ = (id) => document.getElementById(id);

let files = []; // [path, File] pairs
let shapes = new Map(); // input name to the text in its shape field
let request = null;

function createElement(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function fillTable(section, rows) {
  const body = $(section).querySelector("tbody");
  body.replaceChildren();
  for (const cells of rows) {
    const row = body.insertRow();
    for (const cell of cells) row.insertCell().append(cell);
  }
  $(section).hidden = rows.length === 0;
}

function showProgress(stage, event) {
  $("status").hidden = !stage;
  $("update").disabled = $("convert").disabled = Boolean(stage);
  $("stage").textContent = stage;
  if (event?.lengthComputable) $("progress").value = event.loaded / event.total;
  else $("progress").removeAttribute("value");
}

function buildFormData() {
  const form = new FormData();
  for (const [name, text] of shapes) form.append("shapes", `${name}=${text}`);
  for (const line of $("options").value.split("\n")) {
    const [field, ...value] = line.trim().split(/\s+/);
    if (field) form.append(field.replace(/^--/, "").replace("-", "_"), value.join(" "));
  }
  for (const [path, file] of files) form.append("files", file, path);
  return form;
}

// Resolves to the finished request, or to null after showing its error.
function sendRequest(route, stage) {
  request?.abort();
  $("error").hidden = $("result").hidden = $("unsupported").hidden = true;
  const current = (request = new XMLHttpRequest());
  current.open("POST", route);
  current.responseType = "blob";
  if ($("token").value) current.setRequestHeader("Authorization", `Bearer ${$("token").value}`);
  current.upload.onprogress = (event) => showProgress("Uploading", event);
  current.upload.onload = () => showProgress(stage);
  current.onprogress = (event) => showProgress("Downloading", event);
  showProgress("Uploading");
  return new Promise((resolve) => {
    current.onload = current.onerror = async () => {
      showProgress("");
      if (current.status !== 200) await showError(current);
      resolve(current.status === 200 ? current : null);
    };
    current.send(buildFormData());
  });
}

async function showError(failedRequest) {
  let body = { detail: `The service did not respond (status ${failedRequest.status}).` };
  if (failedRequest.response?.type === "application/json") body = JSON.parse(await failedRequest.response.text());
  $("error").textContent = body.detail;
  $("error").hidden = false;
  if (failedRequest.status === 401) $("token-row").hidden = false;
  fillTable("unsupported", (body.unsupported ?? []).map((op) => [op.op, op.uses, op.example, op.remedy]));
  fillTable("outputs", []);
  fillTable("ops", []);
  if ($("inputs").hidden) {
    // The error for an input of unknown rank names the --shape flag to add.
    const inputNames = [...String(body.detail).matchAll(/--shape '?([^\s=']+)=/g)].map((match) => match[1]);
    fillTable("inputs", [...new Set(inputNames)].map((name) => [name, "", createShapeField(name, "")]));
    $("advanced").open = inputNames.length === 0;
  }
  $("model").hidden = false;
}

function createShapeField(name, value) {
  const field = createElement("input", { value, placeholder: "batch, 128", spellcheck: false });
  field.setAttribute("aria-label", `Shape of ${name}`);
  field.oninput = () => (field.value.trim() ? shapes.set(name, field.value) : shapes.delete(name));
  return field;
}

async function inspectModel() {
  const completed = await sendRequest("v1/inspect", "Reading the model");
  if (!completed) return;
  const model = JSON.parse(await completed.response.text());
  const formatShape = (value) => value.shape?.join(", ");
  fillTable("inputs", model.inputs.map((value) => [value.name, value.dtype, value.shape ? createShapeField(value.name, formatShape(value)) : value.type]));
  fillTable("outputs", model.outputs.map((value) => [value.name, value.dtype, formatShape(value) ?? value.type]));
  const max = Math.max(...Object.values(model.ops));
  fillTable("ops", Object.entries(model.ops).map(([op, value]) => [op, value, createElement("meter", { max, value })]));
  $("totals").textContent = `${model.nodes.toLocaleString()} operations, ${model.parameters.toLocaleString()} parameters`;
  $("model").hidden = false;
}

async function convertModel() {
  const completed = await sendRequest(`v1/convert?to=${$("target").value}`, "Converting");
  if (!completed) return;
  const name = completed.getResponseHeader("Content-Disposition").match(/filename="(.*)"/)[1];
  URL.revokeObjectURL($("download").href);
  Object.assign($("download"), { href: URL.createObjectURL(completed.response), download: name, textContent: name });
  $("notes").textContent = JSON.parse(completed.getResponseHeader("X-Bridge-Notes")).join(" ");
  $("result").hidden = false;
  $("download").click();
}

function selectFiles(selection) {
  if (selection.length === 0) return;
  files = selection;
  shapes = new Map();
  $("options").value = "";
  $("selection").textContent = files.slice(0, 4).map(([path]) => path).join(", ") + (files.length > 4 ? ", …" : "");
  $("model").hidden = $("inputs").hidden = true;
  inspectModel();
}

async function collectFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const reader = entry.createReader();
  const collected = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return collected;
    for (const child of batch) collected.push(...(await collectFiles(child)));
  }
}

document.ondragover = (event) => {
  event.preventDefault();
  $("drop").classList.add("over");
};
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = async (event) => {
  event.preventDefault();
  $("drop").classList.remove("over");
  const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? collectFiles(entry) : [[item.getAsFile().name, item.getAsFile()]];
  });
  selectFiles((await Promise.all(dropped)).flat());
};
$("files").onchange = () => selectFiles([...$("files").files].map((file) => [file.name, file]));
$("token").onchange = inspectModel;
$("model").onsubmit = (event) => {
  event.preventDefault();
  inspectModel();
};
$("convert").onclick = convertModel;
