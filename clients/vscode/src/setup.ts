// The first run: finding the program, logging in, and the step to show for each obstacle.
import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import { LurusError, type Client, type ProviderEntry } from "lurus-client";
import * as vscode from "vscode";
import { isWithin } from "./editor";
import type { Command, Step } from "./messages";

/** Stops the start, and tells the user what to do about it. */
export class Obstacle extends Error {
  readonly step: Step;

  constructor(title: string, text: string, buttons: Record<string, Command>) {
    super(`${title}. ${text}`);
    const all = Object.entries(buttons).map(([label, type]) => ({ label, action: { type } }));
    this.step = { title, text, buttons: all };
  }
}

export function stepFor(error: unknown): Step {
  if (error instanceof Obstacle) return error.step;
  const text = error instanceof Error ? error.message : String(error);
  const step = (...parts: ConstructorParameters<typeof Obstacle>) => new Obstacle(...parts).step;
  switch (error instanceof LurusError && error.code) {
    case "no_model":
    case "not_logged_in":
      return step(
        "Log in to a model",
        "Choose a provider and give its API key, or use a local server.",
        {
          "Log in": "login",
        },
      );
    case "not_trusted":
      return step("The project is not trusted", "lurus works only in projects that you trust.", {
        "Ask again": "restart",
      });
    case "daemon_died":
      return step("lurus has stopped", text, {
        Restart: "restart",
        "Show log": "log",
        "Choose the program": "chooseProgram",
      });
    default:
      return step("The chat cannot be opened", text, { "Try again": "restart", "New chat": "new" });
  }
}

/**
 * Returns the program's absolute path. A workspace has no say in it: the setting's scope is
 * `machine`, and what the PATH finds inside the workspace, as in its virtualenv, is passed over.
 */
export function findProgram(): string {
  const setting = vscode.workspace.getConfiguration("lurus").get("path", "").trim();
  const chosen = setting.replace(/^~(?=\/)/, homedir());
  const folders = [...(process.env.PATH ?? "").split(delimiter), join(homedir(), ".local/bin")];
  const found = chosen
    ? [chosen].find(isProgram)
    : folders
        .map((folder) => join(folder, "lurus"))
        .find((path) => isProgram(path) && !inWorkspace(path));
  if (found) return found;
  const text = chosen
    ? `The setting lurus.path is ${setting}, which is not the absolute path of a program.`
    : "The lurus program was not found. In a clone of lurus, run `uv tool install .`, or say where it is.";
  throw new Obstacle("Install lurus", text, {
    "Look again": "restart",
    "Choose the program": "chooseProgram",
  });
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return isAbsolute(path) && statSync(path).isFile();
  } catch {
    return false;
  }
}

function inWorkspace(program: string): boolean {
  return (vscode.workspace.workspaceFolders ?? []).some(({ uri }) => {
    // Whoever opens their home folder still has their own programs.
    if (isWithin(homedir(), uri.fsPath)) return false;
    return [program, realpathSync(program), join(program, "..")].some((path) =>
      isWithin(path, uri.fsPath),
    );
  });
}

export async function chooseProgram(): Promise<void> {
  const [file] = (await vscode.window.showOpenDialog({ title: "Choose the lurus program" })) ?? [];
  const settings = vscode.workspace.getConfiguration("lurus");
  if (file) await settings.update("path", file.fsPath, vscode.ConfigurationTarget.Global);
}

/** Asks for a provider, its key and a model, and returns whether they were stored. */
export async function logIn(client: Client): Promise<boolean> {
  const { providers } = await client.request("status");
  const items = providers.map((provider) => ({
    label: provider.name,
    description: provider.keySource ? "logged in" : needs(provider),
    provider,
  }));
  const picked = await vscode.window.showQuickPick(items, {
    title: "Log in",
    placeHolder: "Provider",
  });
  if (!picked) return false;
  const { name, baseUrl, isCloud, needsKey, keySource, suggestedModel } = picked.provider;
  const questions = {
    baseUrl: name !== "local" &&
      !baseUrl && {
        prompt: isCloud ? "Address of the resource" : "Address, ending in /v1",
        validateInput: required,
      },
    apiKey: name !== "local" && {
      password: true,
      ...(needsKey && !keySource
        ? { prompt: "API key", validateInput: required }
        : { prompt: "API key, if a new one is needed" }),
    },
    model: { prompt: "Default model", value: suggestedModel ?? "", validateInput: required },
  };
  const fields: Record<string, string> = {};
  for (const [field, question] of Object.entries(questions)) {
    if (!question) continue;
    const options = { ...question, title: `Log in to ${name}`, ignoreFocusOut: true };
    const answer = (await vscode.window.showInputBox(options))?.trim();
    if (answer === undefined) return false;
    if (answer) fields[field] = answer;
  }
  await client.request("login", { ...fields, provider: name });
  return true;
}

function needs({ isCloud, needsKey }: ProviderEntry): string {
  if (isCloud) return "uses the cloud's own login";
  return needsKey ? "" : "needs no account";
}

function required(text: string): string | undefined {
  return text.trim() ? undefined : "This is needed.";
}
