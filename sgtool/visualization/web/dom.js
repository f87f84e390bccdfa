// DOM helpers. page.py concatenates the scripts of this directory, so they share one scope.

const select = (selector, root = document) => root.querySelector(selector);
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const cloneTemplate = (selector) => select(selector, select("template").content).cloneNode(true);
const addListener = (selector, type, listener) => select(selector).addEventListener(type, listener);
const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey;

function createElement(tagName, className, textContent = "") {
  return Object.assign(document.createElement(tagName), { className, textContent });
}

function createButton(text, onclick) {
  const button = Object.assign(createElement("button", ""), { onclick });
  button.append(createElement("span", "", text));
  return button;
}
