import * as fs from "node:fs";
import { join } from "node:path";

/**
 * The values that a workspace's windows share, in a file for each key.
 *
 * `workspaceState` will not do: each window writes the whole of it, and so undoes the others' changes.
 */
export class Store {
  constructor(private readonly folder: string) {}

  keys(): string[] {
    return fs.existsSync(this.folder) ? fs.readdirSync(this.folder) : [];
  }

  get<T>(key: string): T | undefined {
    try {
      return JSON.parse(fs.readFileSync(join(this.folder, key), "utf8"));
    } catch {
      return undefined;
    }
  }

  /** Undefined removes the key. */
  set(key: string, value: unknown): void {
    const [path, draft] = [join(this.folder, key), join(this.folder, `.${process.pid}`)];
    if (value === undefined) return fs.rmSync(path, { force: true });
    fs.mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    fs.writeFileSync(draft, JSON.stringify(value));
    fs.renameSync(draft, path);
  }
}
