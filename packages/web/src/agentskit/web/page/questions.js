// The form for a call that asks the user: `ask_user`, or an MCP elicitation with a JSON Schema.

import { createButton, createElement } from "./dom.js";

const INPUT_TYPES = { boolean: "checkbox", integer: "number", number: "number", email: "email", uri: "url", date: "date" };

export const isQuestion = (part) => !part.providerExecuted && ["tool-ask_user", "tool-elicitation"].includes(part.type);

export function createQuestionForm(part, actions) {
  const { question, choices, message, schema, server, error } = part.input;
  const submit = (output) => actions.resolve(part, { state: "output-available", output });
  const properties = schema?.properties ?? { answer: { title: "Your answer" } };
  const required = schema ? (schema.required ?? []) : ["answer"];
  const fields = Object.entries(properties).map(([name, field]) => createField(name, field, required.includes(name)));
  const submitButton = Object.assign(createElement("button", "answer", "Answer"), { type: "submit" });
  submitButton.dataset.akPrimary = "";
  const form = createElement(
    "form",
    "approval",
    createElement("p", "question", server && `${server} asks: `, `${question ?? message}`),
    error && createElement("p", "question-error", `${error}`),
    Array.isArray(choices) && choices.map((choice) => createButton("choice", `${choice}`, () => submit(choice))),
    fields.map(({ label }) => label),
    createButton("deny", "Decline", () => actions.decide(part, false)),
    submitButton,
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const values = Object.fromEntries(fields.map(({ name, readValue }) => [name, readValue()]));
    submit(schema ? values : values.answer);
  };
  return form;
}

/** A labelled control. `readValue` gives `undefined` if it was left empty. */
function createField(name, field, isRequired) {
  const options = listOptions(field.items ?? field);
  const control = options ? createSelect(field, options) : createInput(field);
  control.required = isRequired && control.type !== "checkbox";
  const label = createElement("label", "field", `${field.title ?? name}`, control, field.description && createElement("small", "", `${field.description}`));
  function readValue() {
    if (control.type === "checkbox") return control.checked;
    if (!control.value) return undefined;
    if (!options) return control.type === "number" ? control.valueAsNumber : control.value;
    const values = [...control.selectedOptions].map((option) => options[option.value].const);
    return control.multiple ? values : values[0];
  }
  return { name, label, readValue };
}

const listOptions = (field) =>
  field.enum?.map((value, index) => ({ const: value, title: field.enumNames?.[index] })) ??
  (field.oneOf ?? field.anyOf)?.filter((option) => "const" in option);

function createSelect(field, options) {
  const select = Object.assign(createElement("select", ""), { multiple: field.type === "array" });
  const defaults = [field.default].flat();
  if (!select.multiple) select.add(new Option("", ""));
  options.forEach((option, index) => select.add(new Option(option.title ?? option.const, index, false, defaults.includes(option.const))));
  return select;
}

function createInput(field) {
  const input = Object.assign(createElement("input", ""), { type: INPUT_TYPES[field.format] ?? INPUT_TYPES[field.type] ?? "text" });
  if (field.type === "boolean") return Object.assign(input, { checked: field.default === true });
  const step = field.type === "integer" ? 1 : "any";
  return Object.assign(input, { value: field.default ?? "", min: field.minimum ?? "", max: field.maximum ?? "", step });
}
