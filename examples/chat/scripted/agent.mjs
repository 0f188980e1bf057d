// An agent without a model. It runs in the sandbox, reads a message from its input, and changes the app by the words that it knows.
import { copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { text } from "node:stream/consumers";

const features = [
  { name: "to-do list", file: "todo.js", words: /\bto-?dos?\b|\btasks?\b/i },
  { name: "counter", file: "counter.js", words: /\bcounter\b/i },
  { name: "clock", file: "clock.js", words: /\bclock\b/i },
];

/** @type {Record<string, string>} */
const colours = { blue: "royalblue", green: "seagreen", orange: "chocolate", pink: "deeppink", purple: "blueviolet", red: "crimson" };

/** @type {(file: string, pattern: RegExp, replacement: string) => void} */
const replace = (file, pattern, replacement) => writeFileSync(file, readFileSync(file, "utf8").replace(pattern, () => replacement));

/** @param {(typeof features)[number]} feature */
function add({ name, file }) {
  if (existsSync(file)) return `The app has a ${name} already.`;
  copyFileSync(new URL(file, import.meta.url), file);
  replace("index.html", /( *<p class="empty">.*\n)? *<\/body>/, `    <script type="module" src="${file}"></script>\n  </body>`);
  return `I wrote a **${name}** in \`${file}\`, and put it on the page.`;
}

/** @param {string} colour */
function paint(colour) {
  replace("style.css", /--accent: .*;/, `--accent: ${colours[colour]};`);
  return `I made the app **${colour}**, in \`style.css\`.`;
}

/** @param {string} title */
function rename(title) {
  const escaped = title.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  replace("index.html", /<title>.*<\/title>/, `<title>${escaped}</title>`);
  replace("index.html", /<h1>.*<\/h1>/, `<h1>${escaped}</h1>`);
  return "I changed the title in `index.html`.";
}

const [request = "", title] = (await text(process.stdin)).split(/\b(?:call it|called|name it) (.+)/i);
const colour = Object.keys(colours).find((name) => request.toLowerCase().split(/\W+/).includes(name));
const done = features.filter(({ words }) => words.test(request)).map(add);
if (colour) done.push(paint(colour));
if (title) done.push(rename(title.trim().replace(/^["“]|["”]?\.?$/g, "")));

const help = `I am a script, with no model behind me, so I know only a few things:

- **Add** ${features.map(({ name }) => `a ${name}`).join(", ")}.
- **Make it** ${Object.keys(colours).join(", ")}.
- **Call it** anything you like.`;
console.log(done.join("\n\n") || help);
