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

export function closedElsewhere(): Step {
  const text = "Another window or program has ended its session. What was said is stored.";
  return new Obstacle("This chat was closed", text, { "Open it again": "restart" }).step;
}

export function noFolder(): Obstacle {
  return new Obstacle("Open a folder", "lurus works in a project's folder.", {
    "Open folder": "openFolder",
  });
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
    case "session_locked":
      return step(
        "This chat is open elsewhere",
        "Another program has it open, and does not share it. Close it there, or go on in a copy.",
        { "Try again": "restart", "Fork it": "fork" },
      );
    case "session_not_found":
      return step("This chat was deleted", "lurus no longer has its session.", {
        "Close it": "close",
      });
    case "daemon_died":
      return step("lurus has stopped", text, {
        Restart: "restart",
        "Show log": "log",
        "Choose the program": "chooseProgram",
      });
    default:
      return step("The chat cannot be opened", text, {
        "Try again": "restart",
        "Close it": "close",
      });
  }
}

/**
 * Returns the program's absolute path. A workspace has no say in it: the setting's scope is
 * `machine`, and what the PATH finds inside the workspace, as in its virtualenv, is passed over.
 */
export function findProgram(): string {
  if (!vscode.workspace.isTrusted) {
    const text = "lurus reads and runs the code here, so it stays off in Restricted Mode.";
    throw new Obstacle("Trust this workspace", text, {
      "Manage workspace trust": "trustWorkspace",
    });
  }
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

/** Asks for a provider, its key and a model, and stores them. Returns the model's full name. */
export async function logIn(client: Client): Promise<string | undefined> {
  const { providers, settings } = await client.request("status");
  const items = providers.map((provider) => ({
    label: provider.name,
    description: provider.keySource ? "logged in" : needs(provider),
    provider,
  }));
  const picked = await vscode.window.showQuickPick(items, {
    title: "Log in",
    placeHolder: "Provider",
  });
  if (!picked) return undefined;
  const present = settings.model?.startsWith(`${picked.label}/`) && settings.model;
  const { name, baseUrl, isCloud, needsKey, keySource, suggestedModel } = picked.provider;
  const questions = {
    // Only a first login to a vendor takes its address for granted. A later one may correct it.
    baseUrl: name !== "local" &&
      !(baseUrl && needsKey && !keySource) && {
        prompt: isCloud ? "Address of the resource" : "Address of the API",
        placeHolder: isCloud ? "" : "http://localhost:8000/v1",
        value: baseUrl ?? "",
        validateInput: required,
      },
    apiKey: name !== "local" && {
      password: true,
      ...(needsKey && !keySource
        ? { prompt: "API key", validateInput: required }
        : { prompt: "API key, if a new one is needed" }),
    },
    model: {
      prompt: "Default model",
      value: present ? present.slice(name.length + 1) : (suggestedModel ?? ""),
      validateInput: required,
    },
  };
  const fields: Record<string, string> = {};
  for (const [field, question] of Object.entries(questions)) {
    if (!question) continue;
    const options = { ...question, title: `Log in to ${name}`, ignoreFocusOut: true };
    const answer = (await vscode.window.showInputBox(options))?.trim();
    if (answer === undefined) return undefined;
    if (answer && !(field === "baseUrl" && answer === baseUrl)) fields[field] = answer;
  }
  await client.request("login", { ...fields, provider: name });
  // The daemon's default would not do, since LURUS_MODEL goes before what was just stored.
  return fields.model?.split("/")[0] === name ? fields.model : `${name}/${fields.model}`;
}

function needs({ isCloud, needsKey }: ProviderEntry): string {
  if (isCloud) return "uses the cloud's own login";
  return needsKey ? "" : "needs no account";
}

function required(text: string): string | undefined {
  return text.trim() ? undefined : "This is needed.";
}
