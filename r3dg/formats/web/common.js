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
  const whole = Math.floor(seconds), two = (n) => String(n).padStart(2, "0");
  const minutes = Math.floor(whole / 60);
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${two(minutes % 60)}`}:${two(whole % 60)}`;
}

const signed = (score) => `${score <= -0.005 ? "−" : "+"}${Math.abs(score).toFixed(2)}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const button = (text, onclick, properties = {}) => make("button", { type: "button", onclick, ...properties }, text);
const option = (value, text = value) => make("option", { value }, text);
const initials = (name) => [...name].slice(0, 2).join("");
