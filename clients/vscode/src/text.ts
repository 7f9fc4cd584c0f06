// Wording that the extension and its webview share.
import type { SkippedFile } from "lurus-client";

/** Spells out the characters that could hide or reorder a part of what the user approves. */
export function visible(text: string): string {
  const hidden = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\u2028\u2029]/gu;
  return text.replace(hidden, (each) => `\\u{${each.codePointAt(0)?.toString(16)}}`);
}

export function counted(count: number, noun = "file"): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Groups files by their reason, so that each reason is said once. */
export function byReason(files: SkippedFile[]): (SkippedFile & { paths: string[] })[] {
  const groups = new Map<string, SkippedFile & { paths: string[] }>();
  for (const file of files) {
    const group = groups.get(file.reason) ?? { ...file, paths: [] };
    groups.set(file.reason, group);
    group.paths.push(file.path === "." ? "the project" : file.path);
  }
  return [...groups.values()];
}
