// Generated from spec/schema.json by scripts/generate_typescript.py. Do not edit.
// These are the messages after the client has refilled their large values.

export type Result = Extract<Output, { type: "result" }>;
export type Event = Exclude<Output, Result>;

export interface Requests {
  diff: Diff;
  review_diff: ReviewDiff;
  diff_file: DiffFile;
  session_prune: SessionPrune;
  file_list: FileList;
  checkout_copy: CheckoutCopy;
  patch_apply: PatchApply;
  prompt: Prompt;
  cancel: Cancel;
  steer: Steer;
  approval_response: ApprovalResponse;
  question_response: QuestionResponse;
  client_tool_response: ClientToolResponse;
  buffer_response: BufferResponse;
  shutdown: Shutdown;
  value_read: ValueRead;
  session_start: SessionStart;
  settings_update: SettingsUpdate;
  tools_update: ToolsUpdate;
  session_list: SessionList;
  session_history: SessionHistory;
  session_export: SessionExport;
  session_close: SessionClose;
  session_delete: SessionDelete;
  compact: Compact;
  rewind: Rewind;
  login: Login;
  logout: Logout;
  status: Status;
  trust: Trust;
  models: Models;
  mcp_add: McpAdd;
  mcp_remove: McpRemove;
  mcp_list: McpList;
  mcp_login: McpLogin;
  mcp_logout: McpLogout;
  job_list: JobList;
  job_stop: JobStop;
  session_rename: SessionRename;
  permissions: PermissionsChange;
  dir_add: DirAdd;
  commands: Commands;
}

export interface Results {
  checkout_copy: Acknowledged;
  buffer_response: Acknowledged;
  cancel: Acknowledged;
  steer: Acknowledged;
  approval_response: Acknowledged;
  question_response: Acknowledged;
  client_tool_response: Acknowledged;
  shutdown: Acknowledged;
  settings_update: Acknowledged;
  tools_update: Acknowledged;
  session_close: Acknowledged;
  session_delete: Acknowledged;
  login: Acknowledged;
  logout: Acknowledged;
  mcp_add: Acknowledged;
  mcp_remove: Acknowledged;
  mcp_login: Acknowledged;
  mcp_logout: Acknowledged;
  job_stop: Acknowledged;
  dir_add: Acknowledged;
  value_read: ValuePage;
  session_start: SessionStarted;
  session_list: SessionPage;
  session_history: HistoryPage;
  session_export: SessionExported;
  compact: CompactReport;
  rewind: Rewound;
  status: StatusReport;
  trust: TrustReport;
  models: ModelPage;
  mcp_list: McpReport;
  job_list: JobReport;
  session_rename: SessionRenamed;
  permissions: RuleReport;
  commands: CommandList;
  diff: DiffReport;
  review_diff: ReviewFiles;
  diff_file: FileTexts;
  session_prune: SessionsPruned;
  file_list: FilePage;
  patch_apply: PatchApplied;
}

export type Request =
  | Diff
  | ReviewDiff
  | DiffFile
  | SessionPrune
  | FileList
  | CheckoutCopy
  | PatchApply
  | Prompt
  | Cancel
  | Steer
  | ApprovalResponse
  | QuestionResponse
  | ClientToolResponse
  | BufferResponse
  | Shutdown
  | ValueRead
  | SessionStart
  | SettingsUpdate
  | ToolsUpdate
  | SessionList
  | SessionHistory
  | SessionExport
  | SessionClose
  | SessionDelete
  | Compact
  | Rewind
  | Login
  | Logout
  | Status
  | Trust
  | Models
  | McpAdd
  | McpRemove
  | McpList
  | McpLogin
  | McpLogout
  | JobList
  | JobStop
  | SessionRename
  | PermissionsChange
  | DirAdd
  | Commands;

export type Output =
  | Ready
  | Init
  | SettingsChanged
  | SettingsSaved
  | Notice
  | Progress
  | McpStatus
  | Retry
  | McpLoginStarted
  | TurnComplete
  | Compacted
  | Verified
  | Accepted
  | UserMessage
  | Assistant
  | ToolUseBegin
  | ToolInput
  | ToolOutput
  | ToolUseEnd
  | ApprovalRequest
  | ApprovalResolved
  | QuestionRequest
  | ClientToolRequest
  | Done
  | ErrorEvent
  | Todos
  | JobChanged
  | BufferRequest
  | Acknowledged
  | ValuePage
  | SessionStarted
  | SessionPage
  | HistoryPage
  | SessionExported
  | CompactReport
  | Rewound
  | StatusReport
  | TrustReport
  | ModelPage
  | McpReport
  | JobReport
  | SessionRenamed
  | RuleReport
  | CommandList
  | DiffReport
  | ReviewFiles
  | FileTexts
  | SessionsPruned
  | FilePage
  | PatchApplied;

/** The daemon has accepted the prompt and written it to the journal. */
export interface Accepted {
  type: "accepted";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber: number;
  /** The session's title, if that is new: from its first prompt, or another process's rename. */
  title?: string;
}

export interface Acknowledged {
  type: "result";
  id: string;
  request: "checkout_copy" | "buffer_response" | "cancel" | "steer" | "approval_response" | "question_response" | "client_tool_response" | "shutdown" | "settings_update" | "tools_update" | "session_close" | "session_delete" | "login" | "logout" | "mcp_add" | "mcp_remove" | "mcp_login" | "mcp_logout" | "job_stop" | "dir_add";
}

export interface ApprovalRequest {
  type: "approval_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string | null;
  category: "edit" | "command" | "mcp" | "outside" | "secret" | "dangerous" | "protected" | "rule" | "trust" | "consent" | "plan" | "network" | "credential";
  summary: string;
  scopes: Scope[];
  tool?: string;
  input?: Record<string, unknown>;
  details?: string;
  path?: string;
  diff?: string;
  before?: string;
  after?: string;
  requestId: string;
}

export interface ApprovalResolved {
  type: "approval_resolved";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  requestId: string;
  decision: "allow_once" | "allow_session" | "allow_always" | "allow_sandboxed" | "deny";
  by: "client" | "timeout" | "end_of_input" | "cancel";
}

export interface ApprovalResponse {
  type: "approval_response";
  id?: string;
  requestId: string;
  decision: "allow_once" | "allow_session" | "allow_always" | "allow_sandboxed" | "deny";
  /** A message that is passed on to the model. */
  message?: string;
  /** Replaces the tool's input, and is judged afresh. */
  input?: Record<string, unknown>;
}

/** A fragment of what the model says. Only `text` fragments belong to the answer. */
export interface Assistant {
  type: "assistant";
  subtype: "text" | "thinking" | "draft" | "subagent_text";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  text: string;
}

/** One of a prompt's `attachments`, without its content. */
export interface AttachmentEntry {
  type: "file" | "text" | "image";
  path?: string;
  startLine?: number;
  endLine?: number;
  name?: string;
  mediaType?: string;
  /** Of a text or an image, in bytes. */
  size?: number;
}

/** Asks for a file's unsaved text. It is open until answered, or its call or prompt ends. */
export interface BufferRequest {
  type: "buffer_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  requestId: string;
  toolUseId: string | null;
  /** Absolute, with links resolved. */
  path: string;
  /** The file is about to be edited: save it first, if it has unsaved text. */
  save: boolean;
}

export interface BufferResponse {
  type: "buffer_response";
  id?: string;
  requestId: string;
  /** The whole buffer, only if it is unsaved. After a `save`, this makes the edit fail. */
  text?: string;
}

/** Ends the session's running and queued prompts. */
export interface Cancel {
  type: "cancel";
  id?: string;
  sessionId?: string;
  /** End only the prompt with this `id`. One that is still queued leaves no trace. */
  promptId?: string;
}

export interface ChangedFile {
  /** Relative to the project's root, as in the diff. */
  path: string;
  change: "added" | "modified" | "deleted";
}

/** Copies the project's listed files, with a repository of its own that borrows the objects. */
export interface CheckoutCopy {
  type: "checkout_copy";
  id: string;
  cwd?: string;
  /** The folder to make. */
  path: string;
}

/** A tool that the client runs. It needs no approval, since the client sees every call. */
export interface ClientTool {
  name: string;
  description: string;
  inputSchema: Record<string, unknown>;
  /** Whether the tool changes nothing. Only such tools are offered in `ask` and `plan` modes. */
  readOnly?: boolean;
}

/** The model calls a client's tool. The request is open until answered or the call ends. */
export interface ClientToolRequest {
  type: "client_tool_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string;
  requestId: string;
  name: string;
  input: Record<string, unknown>;
}

export interface ClientToolResponse {
  type: "client_tool_response";
  id?: string;
  requestId: string;
  output: string;
  isError?: boolean;
}

export interface CommandEntry {
  /** The command's name, without the `/`. */
  name: string;
  description: string;
  /** What to type after the name, such as `[issue]`. It may be empty. */
  argumentHint: string;
}

export interface CommandList {
  type: "result";
  id: string;
  request: "commands";
  commands: CommandEntry[];
}

/** Lists the commands that a prompt may start with, as `/name arguments`. */
export interface Commands {
  type: "commands";
  id: string;
  sessionId?: string;
}

export interface Compact {
  type: "compact";
  id: string;
  sessionId?: string;
  instructions?: string;
}

export interface CompactReport {
  type: "result";
  id: string;
  request: "compact";
  /** The tokens that the summary took, which no prompt's `done` counts. */
  usage: Usage;
  costUsd: number | null;
}

export interface Compacted {
  type: "system";
  subtype: "compacted";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  tokensBefore: number;
  tokensAfter: number;
}

export interface Denial {
  toolUseId: string | null;
  tool: string;
  category: "edit" | "command" | "mcp" | "outside" | "secret" | "dangerous" | "protected" | "rule" | "trust" | "consent" | "plan" | "network" | "credential";
  summary: string;
  reason: string;
}

/** Shows what a prompt did to files. The session need not be open. */
export interface Diff {
  type: "diff";
  id: string;
  sessionId?: string;
  /** Default: the whole session. */
  promptNumber?: number;
  /** Whether to show edits to files that existed already and that git ignores. Default: true. */
  ignored?: boolean;
}

/** Gives a file's whole texts before and after a prompt. The session need not be open. */
export interface DiffFile {
  type: "diff_file";
  id: string;
  sessionId?: string;
  /** Absolute, or relative to the project's root. */
  path: string;
  /** Default: the whole session. */
  promptNumber?: number;
}

export interface DiffReport {
  type: "result";
  id: string;
  request: "diff";
  files: ChangedFile[];
  /** A patch that `git apply` takes at the project's root. */
  diff: string;
  /** The changes that `diff` lacks. */
  skipped: SkippedFile[];
  /** What commands changed that git ignores, and that is left out. Up to 100 for each prompt. */
  ignoredPaths: string[];
}

/** Counts a folder as the project too, as `addDirs` does. The session must be idle. */
export interface DirAdd {
  type: "dir_add";
  id: string;
  sessionId?: string;
  /** Absolute, or relative to the session's folder. */
  path: string;
}

/** The last event of a prompt. */
export interface Done {
  type: "done";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  status: "success" | "error" | "cancelled";
  text: string;
  turns: number;
  usage: Usage;
  costUsd: number | null;
  costEstimated?: boolean;
  deniedActions: Denial[];
  changedFiles: string[];
  structuredOutput: unknown;
  error: Failure | null;
}

export interface ErrorEvent {
  type: "error";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  code: "invalid_json" | "invalid_utf8" | "line_too_long" | "unknown_type" | "invalid_request" | "invalid_id" | "duplicate_id" | "not_found" | "not_running" | "busy" | "shutting_down" | "interrupted" | "usage" | "no_model" | "unknown_provider" | "not_logged_in" | "not_trusted" | "invalid_settings" | "no_session" | "session_not_found" | "session_locked" | "no_sandbox" | "no_diff" | "auth_failed" | "billing" | "rate_limited" | "model_not_found" | "model_unavailable" | "model_rejected" | "model_refused" | "connection_failed" | "stream_broken" | "stream_stalled" | "output_limit" | "context_overflow" | "local_model_failed" | "replay_exhausted" | "max_turns" | "max_cost" | "unknown_price" | "timeout" | "repeated_call" | "invalid_schema" | "schema_violation" | "no_answer" | "call_as_text" | "verify_failed" | "hook_blocked" | "storage_failed" | "storage_corrupt" | "storage_too_new" | "internal" | "daemon_died" | "denied" | "setup_failed" | "patch_conflict" | "findings";
  message: string;
  retryable: boolean;
}

export interface Failure {
  code: "invalid_json" | "invalid_utf8" | "line_too_long" | "unknown_type" | "invalid_request" | "invalid_id" | "duplicate_id" | "not_found" | "not_running" | "busy" | "shutting_down" | "interrupted" | "usage" | "no_model" | "unknown_provider" | "not_logged_in" | "not_trusted" | "invalid_settings" | "no_session" | "session_not_found" | "session_locked" | "no_sandbox" | "no_diff" | "auth_failed" | "billing" | "rate_limited" | "model_not_found" | "model_unavailable" | "model_rejected" | "model_refused" | "connection_failed" | "stream_broken" | "stream_stalled" | "output_limit" | "context_overflow" | "local_model_failed" | "replay_exhausted" | "max_turns" | "max_cost" | "unknown_price" | "timeout" | "repeated_call" | "invalid_schema" | "schema_violation" | "no_answer" | "call_as_text" | "verify_failed" | "hook_blocked" | "storage_failed" | "storage_corrupt" | "storage_too_new" | "internal" | "daemon_died" | "denied" | "setup_failed" | "patch_conflict" | "findings";
  message: string;
  /** Whether the same request may succeed later with nothing changed. */
  retryable: boolean;
}

/** A file, image or folder listing, under the same policy as the Read tool. */
export interface FileAttachment {
  type: "file";
  path: string;
  /** The first line to attach, counted from 1. */
  startLine?: number;
  /** The last line to attach. */
  endLine?: number;
}

export interface FileEdit {
  path: string;
  diff: string;
}

/** Lists the files under `cwd` that git tracks or does not ignore. */
export interface FileList {
  type: "file_list";
  id: string;
  cwd?: string;
  cursor?: string;
}

export interface FilePage {
  type: "result";
  id: string;
  nextCursor: string | null;
  request: "file_list";
  /** Relative to `cwd`, and sorted. */
  files: string[];
}

export interface FileTexts {
  type: "result";
  id: string;
  request: "diff_file";
  /** Absent for a new file, as `after` is for a deleted one. */
  before?: string;
  after?: string;
  /** Why there are no texts, as for a binary file. */
  problem?: string;
}

export interface HistoryPage {
  type: "result";
  id: string;
  nextCursor: string | null;
  request: "session_history";
  events: (Ready | Init | SettingsChanged | SettingsSaved | Notice | Progress | McpStatus | Retry | McpLoginStarted | TurnComplete | Compacted | Verified | Accepted | UserMessage | Assistant | ToolUseBegin | ToolInput | ToolOutput | ToolUseEnd | ApprovalRequest | ApprovalResolved | QuestionRequest | ClientToolRequest | Done | ErrorEvent | Todos | JobChanged | BufferRequest)[];
}

export interface ImageAttachment {
  type: "image";
  mediaType: "image/png" | "image/jpeg" | "image/gif" | "image/webp";
  /** The image's bytes in Base64. */
  data: string;
}

/** A session is open and takes prompts. */
export interface Init {
  type: "system";
  subtype: "init";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  cwd: string;
  model: string | null;
  mode: "agent" | "ask" | "plan";
  thinkingMode: "on" | "off";
  effort: "low" | "medium" | "high" | "max";
  maxMode: boolean;
  approvals: "ask" | "sandboxed";
  tools: string[];
  sandbox: "landlock" | "sandbox-exec" | "none";
  contextTokens?: number;
  contextWindow?: number;
  title?: string;
  addDirs?: string[];
}

/** A background job began or ended. Between prompts, its `id` is null. */
export interface JobChanged {
  type: "system";
  subtype: "job";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  job: number;
  command: string;
  state: "running" | "exited" | "stopped";
  exitCode: number | null;
}

export interface JobEntry {
  /** The job's number within its session. */
  job: number;
  /** The start of its command, on one line. */
  command: string;
  state: "running" | "exited" | "stopped";
  /** Null unless it has exited; negative after a signal. */
  exitCode: number | null;
}

/** Lists the session's running background jobs, and the latest that have ended. */
export interface JobList {
  type: "job_list";
  id: string;
  sessionId?: string;
}

export interface JobReport {
  type: "result";
  id: string;
  request: "job_list";
  jobs: JobEntry[];
}

/** Stops a background job, and is answered once it has ended. */
export interface JobStop {
  type: "job_stop";
  id: string;
  sessionId?: string;
  job: number;
}

export interface Login {
  type: "login";
  id: string;
  provider: string;
  /** The key to store. Left out for a provider that needs none. */
  apiKey?: string;
  baseUrl?: string;
  /** The model to save as the default, with or without `PROVIDER/`. */
  model?: string;
}

export interface Logout {
  type: "logout";
  id: string;
  /** The provider whose key to forget. Default: every provider. */
  provider?: string;
}

export interface McpAdd {
  type: "mcp_add";
  id: string;
  cwd?: string;
  name: string;
  server: McpServer;
  /** Whose configuration to change. Default: `user`. */
  scope?: "user" | "project";
}

export interface McpEntry {
  name: string;
  scope: "user" | "project";
  /** The command line or address, with variables unexpanded. */
  target: string;
  /** The server's state: null if unchecked, and `skipped` where trust or consent is missing. */
  state: "starting" | "ready" | "failed" | "skipped" | null;
  message: string;
  tools: string[];
  /** As in `system/mcp_status`. */
  needsLogin: boolean;
}

export interface McpList {
  type: "mcp_list";
  id: string;
  cwd?: string;
  /** Start each server that may run, and report its state. */
  check?: boolean;
}

/** Logs in to a remote server. `system/mcp_login` gives the address for the user to open. */
export interface McpLogin {
  type: "mcp_login";
  id: string;
  cwd?: string;
  name: string;
  sessionId?: string;
  server?: McpServer;
}

/** A login waits for the user to open `url`, in a browser on the daemon's machine. */
export interface McpLoginStarted {
  type: "system";
  subtype: "mcp_login";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  server: string;
  url: string;
}

export interface McpLogout {
  type: "mcp_logout";
  id: string;
  cwd?: string;
  name: string;
  sessionId?: string;
  server?: McpServer;
}

/** Settings for a login, for authorization servers that need them. */
export interface McpOAuth {
  /** Of a client that was registered by hand. By default lurus registers one itself. */
  clientId?: string;
  clientSecret?: string;
  /** The browser returns to `http://localhost:PORT/callback`. Default: any free port. */
  callbackPort?: number;
  /** Default: those that the server names. */
  scopes?: string[];
}

export interface McpRemove {
  type: "mcp_remove";
  id: string;
  cwd?: string;
  name: string;
  scope?: "user" | "project";
}

export interface McpReport {
  type: "result";
  id: string;
  request: "mcp_list";
  servers: McpEntry[];
}

/** A stdio server (`command`) or a streamable HTTP one (`url`), as in `.mcp.json`. */
export interface McpServer {
  type?: "stdio" | "http";
  command?: string;
  args?: string[];
  env?: Record<string, string>;
  cwd?: string;
  url?: string;
  headers?: Record<string, string>;
  oauth?: McpOAuth;
}

export interface McpStatus {
  type: "system";
  subtype: "mcp_status";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  server: string;
  state: "starting" | "ready" | "failed" | "skipped";
  message: string;
  /** It failed for want of a login, which `mcp_login` provides. */
  needsLogin: boolean;
}

/** A chat model, as a picker shows it. What is unknown is null. */
export interface ModelEntry {
  name: string;
  contextWindow: number | null;
  /** The lowest tier. A long request may cost more. */
  prices: Prices | null;
  vision: boolean | null;
  /** The values of the `effort` setting that lurus passes on to this model. */
  efforts: ("low" | "medium" | "high" | "max")[];
}

export interface ModelPage {
  type: "result";
  id: string;
  nextCursor: string | null;
  request: "models";
  /** The models' names, as the `model` setting takes them. */
  models: string[];
  /** The same models, in the same order. */
  details: ModelEntry[];
}

export interface Models {
  type: "models";
  id: string;
  /** The provider whose models to list. Default: the provider of the default model. */
  provider?: string;
  cursor?: string;
}

/** Something the user should know, which does not stop the work. */
export interface Notice {
  type: "system";
  subtype: "notice";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  code: string;
  message: string;
}

export interface PartEntry {
  part: "settings" | "hooks" | "mcp";
  /** The files that it comes from, where those are another agent's. Then `part` may recur. */
  origin?: string;
  /** What would take effect or run. */
  content: string;
  digest: string;
  consented: boolean;
}

export interface PatchApplied {
  type: "result";
  id: string;
  request: "patch_apply";
  /** Those that changed: none, if the patch was there already. */
  files: string[];
}

/** Merges a patch into the project's files, whole or not at all. */
export interface PatchApply {
  type: "patch_apply";
  id: string;
  cwd?: string;
  patch?: string;
  /** In place of `patch`, the absolute path of one that is too long for a line. */
  patchFile?: string;
  /** The session whose `diff` it is, which holds the base for a three-way merge. */
  sessionId?: string;
  /** An earlier request may have applied it. */
  maybeApplied?: boolean;
}

/** Permission rules, such as `Bash(npm test *)`. */
export interface Permissions {
  deny?: string[];
  ask?: string[];
  allow?: string[];
}

/** Lists the session's rules, after any change. A change applies at once. */
export interface PermissionsChange {
  type: "permissions";
  id: string;
  sessionId?: string;
  /** Rules for the rest of this session. */
  add?: Permissions;
  /** Rules whose `source` is `session` or `always`. */
  remove?: string[];
}

/** US dollars for a million tokens of each kind. */
export interface Prices {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
}

/** A long preparation, such as the download of a local model. */
export interface Progress {
  type: "system";
  subtype: "progress";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  label: string;
  completed: number;
  total: number | null;
}

export interface ProjectEntry {
  root: string;
  trusted: boolean;
  parts: PartEntry[];
  /** The rules that were remembered from `allow_always`. */
  allowRules: string[];
}

export interface Prompt {
  type: "prompt";
  id: string;
  sessionId?: string;
  attachments?: (FileAttachment | TextAttachment | ImageAttachment)[];
  maxTurns?: number;
  maxCostUsd?: number;
  timeoutSeconds?: number;
  jsonSchema?: Record<string, unknown> | boolean;
  schemaMode?: "enforce" | "guide";
  verify?: string;
  text: string;
  /** `text` is a command that the user typed, to run unasked and unconfined. No model is asked. */
  shell?: boolean;
}

export interface ProviderEntry {
  name: string;
  baseUrl: string | null;
  needsKey: boolean;
  /** Without a key it uses a cloud's own login, so it still needs an account. */
  isCloud: boolean;
  keySource: "environment" | "stored" | "command" | "cloud" | null;
  /** The vendor's usual variable, which a login dialogue may offer to copy. */
  keyVariable: string | null;
  suggestedModel: string | null;
}

/** The model asks the user a question. It is open until answered or its tool call ends. */
export interface QuestionRequest {
  type: "question_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string;
  requestId: string;
  question: string;
  options: string[];
}

export interface QuestionResponse {
  type: "question_response";
  id?: string;
  requestId: string;
  answer: string;
}

/** The daemon accepts requests now. A session may not be open yet. */
export interface Ready {
  type: "ready";
  protocolVersion: number;
  version: string;
}

export interface Retry {
  type: "system";
  subtype: "retry";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  attempt: number;
  maxAttempts: number;
  delaySeconds: number;
  error: Failure;
}

/** Gives a change to review: by default the uncommitted one, with untracked files. */
export interface ReviewDiff {
  type: "review_diff";
  id: string;
  sessionId?: string;
  fromPr?: number;
  /** Without `fromPr`: take the commits since the branch left this one. */
  base?: string;
  /** With `base` alone: the last of those commits. Default: `HEAD`. */
  head?: string;
}

export interface ReviewFile {
  /** Relative to `root`. In git's quotes if it is not UTF-8. */
  path: string;
  /** Git's lines that say it is new, deleted, renamed or of another mode. */
  header: string;
  hunks: string;
}

export interface ReviewFiles {
  type: "result";
  id: string;
  request: "review_diff";
  root: string;
  /** Where the diff is from, and whether that was confirmed. */
  source: string;
  /** The commit whose lines the new side shows, if it is committed and known. */
  commit: string | null;
  contextWindow: number;
  files: ReviewFile[];
  /** The changed files that are secret, binary, generated or too large. */
  skipped: SkippedFile[];
}

/** Returns the session to the moment before a prompt, or with `undo` to before its rewind. */
export interface Rewind {
  type: "rewind";
  id: string;
  sessionId?: string;
  promptNumber?: number;
  undo?: boolean;
  /** Whether to restore files as well. Default: true. */
  files?: boolean;
  /** Change nothing, and report what would change. */
  dryRun?: boolean;
  /** Also overwrite files that something else has changed since. `undo` brings them back. */
  force?: boolean;
}

export interface Rewound {
  type: "result";
  id: string;
  contextTokens: number;
  contextWindow: number;
  request: "rewind";
  /** The prompt that was taken back, to edit and send again. */
  text: string;
  restored: string[];
  skipped: SkippedFile[];
  /** What commands changed that git ignores, and that is left out. Up to 100 for each prompt. */
  ignoredPaths: string[];
  /** Whether git's `HEAD` has moved since. A rewind restores files, and leaves commits. */
  headMoved: boolean;
}

export interface RuleEntry {
  rule: string;
  effect: "deny" | "ask" | "allow";
  /** Settings files, the run's options, `allow_always`, or a decision for this session. */
  source: "user" | "project" | "run" | "always" | "session";
}

export interface RuleReport {
  type: "result";
  id: string;
  request: "permissions";
  rules: RuleEntry[];
}

/** What a lasting decision would allow. */
export interface Scope {
  decision: "allow_session" | "allow_always" | "allow_sandboxed";
  description: string;
  rules: string[];
}

export interface SessionClose {
  type: "session_close";
  id: string;
  sessionId?: string;
}

export interface SessionDelete {
  type: "session_delete";
  id: string;
  sessionId?: string;
}

export interface SessionEntry {
  sessionId: string;
  cwd: string;
  title: string;
  /** When the session was created, in seconds since 1970, like `updatedAt`. */
  createdAt: number;
  updatedAt: number;
  /** The passage in which a `query` was found, unless the title holds all its words. */
  match?: string;
}

export interface SessionExport {
  type: "session_export";
  id: string;
  sessionId?: string;
  /** The export's format; `jsonl` is the journal itself. Default: `markdown`. */
  format?: "markdown" | "jsonl";
}

export interface SessionExported {
  type: "result";
  id: string;
  request: "session_export";
  text: string;
}

/** Reads a session's past events. The session need not be open. */
export interface SessionHistory {
  type: "session_history";
  id: string;
  sessionId?: string;
  cursor?: string;
}

/** Lists the stored sessions that hold a prompt, most recently used first. */
export interface SessionList {
  type: "session_list";
  id: string;
  cwd?: string;
  allProjects?: boolean;
  /** Words that must all stand in the title, the user's messages or the answers, in any case. */
  query?: string;
  cursor?: string;
}

export interface SessionPage {
  type: "result";
  id: string;
  nextCursor: string | null;
  request: "session_list";
  sessions: SessionEntry[];
}

/** Deletes the closed sessions that have not been used for some time. */
export interface SessionPrune {
  type: "session_prune";
  id: string;
  cwd?: string;
  olderThanDays: number;
  allProjects?: boolean;
  dryRun?: boolean;
}

/** Gives a session a title. The session may be closed, or open in any process. */
export interface SessionRename {
  type: "session_rename";
  id: string;
  sessionId?: string;
  title: string;
}

export interface SessionRenamed {
  type: "result";
  id: string;
  request: "session_rename";
  /** The title as it is stored: on one line. */
  title: string;
}

export interface SessionStart {
  type: "session_start";
  id: string;
  addDirs?: string[];
  permissions?: Permissions;
  builtinTools?: string[];
  systemPrompt?: string;
  appendSystemPrompt?: string;
  allowHosts?: string[];
  passEnv?: string[];
  approvals?: "ask" | "sandboxed";
  webSearch?: boolean;
  cwd?: string;
  resume?: string;
  resumeLatest?: boolean;
  fork?: string;
  forkBefore?: number;
  newSessionId?: string;
  settings?: Settings;
  persist?: boolean;
  trust?: boolean;
  projectConfig?: boolean;
  configCwd?: string;
  save?: boolean;
  requireSandbox?: boolean;
  fromPr?: number;
  base?: string;
  unattended?: boolean;
  canAnswer?: boolean;
  buffers?: boolean;
  tools?: ClientTool[];
  mcpServers?: Record<string, McpServer>;
}

export interface SessionStarted {
  type: "result";
  id: string;
  request: "session_start";
  sessionId: string;
}

export interface SessionsPruned {
  type: "result";
  id: string;
  request: "session_prune";
  sessionIds: string[];
}

export interface Settings {
  /** `PROVIDER/NAME`, or `local`. */
  model?: string;
  mode?: "agent" | "ask" | "plan";
  thinkingMode?: "on" | "off";
  effort?: "low" | "medium" | "high" | "max";
  maxMode?: boolean;
}

export interface SettingsChange {
  model?: string;
  mode?: "agent" | "ask" | "plan";
  thinkingMode?: "on" | "off";
  effort?: "low" | "medium" | "high" | "max";
  maxMode?: boolean;
  /** Applies at once, to a running prompt too. */
  approvals?: "ask" | "sandboxed";
}

export interface SettingsChanged {
  type: "system";
  subtype: "settings_changed";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  cwd: string;
  model: string | null;
  mode: "agent" | "ask" | "plan";
  thinkingMode: "on" | "off";
  effort: "low" | "medium" | "high" | "max";
  maxMode: boolean;
  approvals: "ask" | "sandboxed";
  tools: string[];
  sandbox: "landlock" | "sandbox-exec" | "none";
  contextTokens?: number;
  contextWindow?: number;
  title?: string;
  addDirs?: string[];
}

/** Settings became the user's defaults. */
export interface SettingsSaved {
  type: "system";
  subtype: "settings_saved";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  settings: SettingsChange;
  path: string;
}

export interface SettingsUpdate {
  type: "settings_update";
  id: string;
  sessionId?: string;
  settings: SettingsChange;
  persist?: boolean;
}

export interface Shutdown {
  type: "shutdown";
  id?: string;
}

export interface SkippedFile {
  path: string;
  reason: string;
}

export interface Status {
  type: "status";
  id: string;
  cwd?: string;
}

export interface StatusReport {
  type: "result";
  id: string;
  request: "status";
  version: string;
  /** What a new session in this folder would use. */
  settings: Settings;
  /** Why that model cannot be used, such as `not_logged_in`. */
  problem: Failure | null;
  providers: ProviderEntry[];
  projectRoot: string;
  trusted: boolean;
  sandbox: "landlock" | "sandbox-exec" | "none";
  settingsPath: string;
  /** The names of the daemon's variables that commands do not get. */
  withheldVariables: string[];
}

/** Adds a message to the running prompt at its next turn boundary. */
export interface Steer {
  type: "steer";
  id?: string;
  sessionId?: string;
  text: string;
}

export interface TextAttachment {
  type: "text";
  name: string;
  text: string;
}

export interface Todo {
  text: string;
  status: "pending" | "in_progress" | "completed";
}

/** The model's whole list of steps, which replaces the one before. */
export interface Todos {
  type: "system";
  subtype: "todos";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  todos: Todo[];
}

export interface ToolInput {
  type: "tool_input";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string;
  input: Record<string, unknown>;
}

/** A fragment of a running command's output. */
export interface ToolOutput {
  type: "tool_output";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string;
  text: string;
}

export interface ToolUseBegin {
  type: "tool_use_begin";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string;
  name: string;
}

export interface ToolUseEnd {
  type: "tool_use_end";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  toolUseId: string;
  status: "success" | "error" | "denied" | "cancelled";
  /** What the model is told. */
  output: string;
  /** How long the tool ran, without hooks and approval. Absent if it never started. */
  durationMs?: number;
  /** Of a command or job that has exited; negative after a signal. */
  exitCode?: number;
  /** The file that an editing tool changed. */
  path?: string;
  diff?: string;
  /** Each file, where a call changed several. `path` is then the first, and `diff` covers all. */
  edits?: FileEdit[];
}

/** Replaces the session's client tools. */
export interface ToolsUpdate {
  type: "tools_update";
  id: string;
  sessionId?: string;
  tools: ClientTool[];
}

export interface Trust {
  type: "trust";
  id: string;
  cwd?: string;
  /** What to do. Default: `show`. */
  action?: "show" | "grant" | "revoke" | "list";
  /** With `grant`: the digests, from `show`, of the parts that the user agreed to. */
  consents?: string[];
}

export interface TrustReport {
  type: "result";
  id: string;
  request: "trust";
  projects: ProjectEntry[];
}

export interface TurnComplete {
  type: "system";
  subtype: "turn_complete";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  contextTokens: number;
  contextWindow: number;
  turn: number;
  usage: Usage;
  costUsd: number | null;
}

/** Token counts. The four kinds are disjoint and add up to `totalTokens`. */
export interface Usage {
  inputTokens: number;
  outputTokens: number;
  cacheReadTokens: number;
  cacheWriteTokens: number;
  totalTokens: number;
  /** About how many more would have been sent, had no old tool results been cleared. */
  clearedTokens?: number;
}

/** A steering message reached the model; in history, also the text of a prompt. */
export interface UserMessage {
  type: "user_message";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber: number;
  text: string;
  steer: boolean;
  /** The text is a command that the user ran. */
  shell?: boolean;
  attachments?: AttachmentEntry[];
}

export interface ValuePage {
  type: "result";
  id: string;
  request: "value_read";
  /** One page of the value. A handle's pages, joined, are the value as JSON. */
  text: string;
  nextOffset: number | null;
}

export interface ValueRead {
  type: "value_read";
  id: string;
  handle: string;
  /** The `nextOffset` of the previous page. */
  offset?: number;
}

/** The prompt's `verify` command ran. */
export interface Verified {
  type: "system";
  subtype: "verified";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  passed: boolean;
  output: string;
}
