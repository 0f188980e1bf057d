/**
 * Reads variables as a .env file has them: one NAME=value on each line, perhaps after `export` or with its value in quotes.
 * A line that it cannot read is an error, which names the line and never its value. It returns undefined if there are none.
 */
export function parseVariables(text = ""): Record<string, string> | undefined {
  const variables = new Map<string, string>();
  for (const [i, line] of text
    .split(/\r\n|\r|\n/)
    .map((each) => each.trim())
    .entries()) {
    if (line === "" || line.startsWith("#")) continue;
    const refuse = (why: string) => new Error(`Line ${i + 1} of the variables ${why}.`);
    const [, name, rest = ""] = /^(?:export\s+)?([^=]*?)\s*=(.*)$/s.exec(line) ?? [];
    if (name === undefined) throw refuse("must have the form NAME=value");
    if (!/^[A-Za-z_]\w*$/.test(name)) throw refuse("needs a name of letters, digits and _, which does not begin with a digit");
    if (variables.has(name)) throw refuse(`sets ${name} a second time`);
    const value = valueOf(rest);
    if (value === undefined) throw refuse("must end with the quote that its value begins with");
    variables.set(name, value);
  }
  return variables.size > 0 ? Object.fromEntries(variables) : undefined;
}

function valueOf(text: string): string | undefined {
  if (!/^\s*["']/.test(text)) return text.replace(/\s#.*/s, "").trim();
  const [, single, double] = /^\s*(?:'([^']*)'|"((?:[^"\\]|\\.)*)")\s*(?:#.*)?$/s.exec(text) ?? [];
  return single ?? double?.replace(/\\(["\\n])/g, (_, escaped: string) => (escaped === "n" ? "\n" : escaped));
}
