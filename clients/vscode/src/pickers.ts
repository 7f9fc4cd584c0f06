import type { Client, ModelEntry, Session, SessionEntry, SettingsChange } from "lurus-client";
import * as vscode from "vscode";
import { folderName } from "./folders";

type Choice = vscode.QuickPickItem & { settings?: SettingsChange; persist?: boolean };

const TYPING_MILLISECONDS = 150;
const DATE = { dateStyle: "medium", timeStyle: "short" } as const;
const MODES: Choice[] = [
  {
    label: "Agent",
    detail: "Asks before edits and commands",
    settings: { mode: "agent", approvals: "ask" },
  },
  {
    label: "Auto",
    detail: "Edits the project and runs sandboxed commands without asking",
    settings: { mode: "agent", approvals: "sandboxed" },
  },
  { label: "Plan", detail: "Reads, then proposes a plan", settings: { mode: "plan" } },
  { label: "Ask", detail: "Reads and answers, and changes nothing", settings: { mode: "ask" } },
];

export function modeLabel({ mode, approvals }: Session["state"]): string {
  const matches = ({ settings }: Choice) =>
    settings?.mode === mode && (settings.approvals ?? approvals) === approvals;
  return MODES.find(matches)?.label ?? mode;
}

/** Sets the mode with that name, or else the one that the user picks. */
export async function pickMode(session: Session, name = ""): Promise<void> {
  const named = MODES.find(({ label }) => label.toLowerCase() === name.toLowerCase());
  if (named?.settings) return session.updateSettings(named.settings);
  if (name) throw new Error(`There is no mode "${name}". Use agent, auto, plan or ask.`);
  const current = modeLabel(session.state);
  const items = MODES.map((mode) => ({
    ...mode,
    description: mode.label === current ? "current" : "",
  }));
  const picked = await vscode.window.showQuickPick(items, { title: "Mode" });
  if (picked?.settings) await session.updateSettings(picked.settings);
}

export async function pickModel(client: Client, session: Session, name = ""): Promise<void> {
  if (name) return session.updateSettings({ model: name });
  const picked = await vscode.window.showQuickPick(modelChoices(client, session), {
    title: "Model",
  });
  if (!picked) return;
  const ask = () => vscode.window.showInputBox({ title: "Model", prompt: "PROVIDER/NAME" });
  const settings = picked.settings ?? { model: (await ask())?.trim() };
  if (settings.model || settings.effort)
    await session.updateSettings(settings, { persist: picked.persist });
}

async function modelChoices(client: Client, { state }: Session): Promise<Choice[]> {
  const { providers } = await client.request("status");
  const usable = providers.filter(
    ({ name, keySource }) => keySource || state.model?.startsWith(`${name}/`),
  );
  const lists = await Promise.allSettled(usable.map(({ name }) => client.models(name)));
  const models = lists.flatMap((list) => (list.status === "fulfilled" ? list.value : []));
  const failures = lists.flatMap((list) =>
    list.status === "rejected" ? [list.reason.message] : [],
  );
  const efforts = models.find(({ name }) => name === state.model)?.efforts ?? [];
  return [
    ...models.map((model) => ({
      label: plain(model.name),
      description: describe(model, model.name === state.model),
      settings: { model: model.name },
    })),
    { label: "", kind: vscode.QuickPickItemKind.Separator },
    ...efforts.map((effort) => ({
      label: `Effort: ${effort}`,
      description: effort === state.effort ? "current" : "",
      settings: { effort },
    })),
    {
      label: "Make the current model my default",
      settings: { model: state.model ?? "" },
      persist: true,
    },
    { label: "Type a name…", detail: plain(failures.join(" ")), alwaysShow: true },
  ];
}

function describe({ contextWindow, prices, vision }: ModelEntry, isCurrent: boolean): string {
  const facts = [
    isCurrent && "current",
    contextWindow && `${Math.round(contextWindow / 1000)}k tokens`,
    prices && `$${prices.input} in, $${prices.output} out a million`,
    vision && "images",
  ];
  return facts.filter(Boolean).join(" · ");
}

/** Offers the folders' stored sessions. What is typed is looked for in all that was said. */
export function pickSession(client: Client, cwds: string[]): Promise<SessionEntry | undefined> {
  const picker = vscode.window.createQuickPick<vscode.QuickPickItem & { entry: SessionEntry }>();
  Object.assign(picker, { title: "Earlier chats", placeholder: "Search what was said" });
  let timer: NodeJS.Timeout | undefined;

  async function search(query: string): Promise<void> {
    const lists = await Promise.all(cwds.map((cwd) => client.list("session_list", { cwd, query })));
    if (query !== picker.value) return;
    // Two folders may lie in one project.
    const entries = [...new Map(lists.flat().map((each) => [each.sessionId, each])).values()];
    entries.sort((one, other) => other.updatedAt - one.updatedAt);
    picker.items = entries.map((entry) => ({
      label: plain(entry.title),
      description: plain(factsOf(entry)),
      detail: entry.match && plain(entry.match),
      alwaysShow: true,
      entry,
    }));
  }

  return new Promise<SessionEntry | undefined>((resolve, reject) => {
    picker.onDidChangeValue((query) => {
      clearTimeout(timer);
      timer = setTimeout(() => search(query).catch(reject), TYPING_MILLISECONDS);
    });
    picker.onDidAccept(() => resolve(picker.selectedItems[0]?.entry));
    picker.onDidHide(() => resolve(undefined));
    picker.show();
    search("").catch(reject);
  }).finally(() => picker.dispose());
}

function factsOf({ cwd, worktree, state, updatedAt }: SessionEntry): string {
  const facts = [
    folderName(cwd),
    worktree && "worktree",
    (state === "running" || state === "waiting") && state,
    new Date(updatedAt * 1000).toLocaleString(vscode.env.language, DATE),
  ];
  return facts.filter(Boolean).join(" · ");
}

/** Keeps a picker from drawing `$(name)` as an icon. */
function plain(text: string): string {
  return text.replace(/\$\([\w~-]+\)/g, "\\$&");
}
