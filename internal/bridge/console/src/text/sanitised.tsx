// The one place where text becomes markup.
import DOMPurify from "dompurify";
import { useCallback, useMemo } from "react";
import { highlight } from "./highlight.ts";

/** Nothing here loads anything, takes input or has a style of its own. */
const allowed = {
  ALLOWED_TAGS: "a blockquote br code em h3 h4 h5 h6 hr li ol p pre s span strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["class", "href", "title", "start", "target", "rel", "tabindex"],
};

export function Sanitised({ html, as: Tag }: { html: string; as: "div" | "code" }) {
  const fill = useCallback(
    (element: HTMLElement | null) => {
      element?.replaceChildren(DOMPurify.sanitize(html, { ...allowed, RETURN_DOM_FRAGMENT: true }) ?? "");
    },
    [html],
  );
  return <Tag ref={fill} />;
}

export function Code({ code, language }: { code: string; language: string }) {
  const html = useMemo(() => highlight(code, language), [code, language]);
  // Inside an element, the parser keeps white space at the beginning.
  return html ? <Sanitised as="code" html={`<span>${html}</span>`} /> : <code>{code}</code>;
}
