/** HTML in which text stays text: whatever is put into a template is escaped, unless it came from a template. */

export class Html {
  constructor(readonly source: string) {}
}

type Part = Html | string | number | false | undefined | readonly Part[];

function sourceOf(part: Part): string {
  if (part === false || part === undefined) return '';
  if (part instanceof Html) return part.source;
  if (typeof part === 'object') return part.map(sourceOf).join('');
  return String(part).replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`);
}

export function markup(strings: TemplateStringsArray, ...parts: Part[]): Html {
  return new Html(strings.reduce((source, text, at) => source + sourceOf(parts[at - 1]) + text));
}
