// Shows bytes as what they are: JSON, text or binary.

import { bytes, h, muted, visible } from "./dom.js";

// An empty object and a short list of numbers are one token each, and so stay on one line.
const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[[-\d.,\s]{0,80}\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MAX_INDENT = 30;

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

// Works on the text, since parsing would round large numbers and reorder keys.
function prettyJson(text) {
  const tokens = text.match(TOKEN);
  let depth = 0;
  const newLine = (step) => "\n" + "  ".repeat(Math.min((depth += step), MAX_INDENT));
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === "," || token === ":") return token + (token === "," ? newLine(0) : " ");
    if (token[0] === "{") return "{}";
    if (token[0] === "[") return h("span.literal", token.replace(/\s/g, "").replaceAll(",", ", "));
    const kind = tokens[index + 1] === ":" ? "name" : token[0] === '"' ? "string" : "literal";
    return h(`span.${kind}`, visible(token));
  });
}

const pairs = (hex) => hex.match(/../g) ?? [];

function hexDump(hex) {
  const lines = hex.match(/.{1,32}/g).map((line, index) => {
    const codes = pairs(line).map((pair) => parseInt(pair, 16));
    const text = codes.map((code) => (code >= 32 && code < 127 ? String.fromCharCode(code) : "·"));
    const position = muted((index * 16).toString(16).padStart(4, "0"));
    return [
      position,
      `  ${pairs(line).join(" ").padEnd(47)}  `,
      h("span.string", text.join("")),
      "\n",
    ];
  });
  return lines.flat();
}

export const block = (text) => h("pre", isJson(text) ? prettyJson(text) : visible(text));

export function inFull(content) {
  if (!content?.size) return h("pre", inBrief(content));
  return [
    content.hex ? h("pre.hex", hexDump(content.hex)) : block(content.text),
    content.cut &&
      h(
        "p.muted",
        `This is the start of ${bytes(content.size)}. `,
        h("code", "ottla consume"),
        " prints it all.",
      ),
  ];
}

export function inBrief(content) {
  if (!content?.size) return muted(content ? "empty" : "null");
  if (content.hex) return [muted("binary "), pairs(content.hex.slice(0, 96)).join(" ")];
  return visible(content.text.slice(0, 300));
}
