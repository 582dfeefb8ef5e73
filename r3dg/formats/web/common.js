// Helpers that every page uses. The scripts are not modules: formats/report.py lists those of each page and joins
// them in that order, so each sees the top-level names of the others. `data` is the JSON that it embeds in the page.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// Strings among the children become text nodes, so nothing from a transcript is ever read as markup.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function clock(seconds) {
  const twoDigits = (number) => String(number).padStart(2, "0");
  const whole = Math.floor(seconds), minutes = Math.floor(whole / 60), hours = Math.floor(minutes / 60);
  if (hours > 0) return `${hours}:${twoDigits(minutes % 60)}:${twoDigits(whole % 60)}`;
  return `${minutes}:${twoDigits(whole % 60)}`;
}

const signed = (score) => `${score <= -0.005 ? "−" : "+"}${Math.abs(score).toFixed(2)}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const button = (text, onclick, properties = {}) => make("button", { type: "button", onclick, ...properties }, text);
const option = (value, text = value) => make("option", { value }, text);
const initials = (name) => [...name].slice(0, 2).join("");
