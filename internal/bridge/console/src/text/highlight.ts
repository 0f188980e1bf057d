import hljs from "highlight.js/lib/core";
import bash from "highlight.js/lib/languages/bash";
import cpp from "highlight.js/lib/languages/cpp";
import css from "highlight.js/lib/languages/css";
import diff from "highlight.js/lib/languages/diff";
import dockerfile from "highlight.js/lib/languages/dockerfile";
import go from "highlight.js/lib/languages/go";
import ini from "highlight.js/lib/languages/ini";
import java from "highlight.js/lib/languages/java";
import javascript from "highlight.js/lib/languages/javascript";
import json from "highlight.js/lib/languages/json";
import makefile from "highlight.js/lib/languages/makefile";
import markdown from "highlight.js/lib/languages/markdown";
import python from "highlight.js/lib/languages/python";
import ruby from "highlight.js/lib/languages/ruby";
import rust from "highlight.js/lib/languages/rust";
import sql from "highlight.js/lib/languages/sql";
import typescript from "highlight.js/lib/languages/typescript";
import xml from "highlight.js/lib/languages/xml";
import yaml from "highlight.js/lib/languages/yaml";

const languages = {
  bash,
  cpp,
  css,
  diff,
  dockerfile,
  go,
  ini,
  java,
  javascript,
  json,
  makefile,
  markdown,
  python,
  ruby,
  rust,
  sql,
  typescript,
  xml,
  yaml,
};
for (const [name, language] of Object.entries(languages)) hljs.registerLanguage(name, language);
hljs.registerAliases("c", { languageName: "cpp" });
hljs.registerAliases("shell", { languageName: "bash" });

/** Highlighting longer code would stall the page. Some grammars take quadratic time over one long line. */
export const maxHighlightedLength = 60_000;
const longLine = /^.{1000}/m;

/** Returns code as HTML, or nothing if it is not to be highlighted. A file's extension serves as a language. */
export function highlight(code: string, language: string): string {
  if (code.length > maxHighlightedLength || !hljs.getLanguage(language) || longLine.test(code)) return "";
  return hljs.highlight(code, { language, ignoreIllegals: true }).value;
}

export const languageOf = (path: string) => path.split(/[./]/).at(-1) ?? "";
