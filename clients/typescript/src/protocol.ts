// Generated from spec/schema.json by scripts/generate_typescript.py. Do not edit.
// These are the messages after the client has refilled their large values.

export type Result = Extract<Output, { type: "result" }>;
export type Event = Exclude<Output, Result>;

export interface Requests {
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
  permissions: PermissionsChange;
  dir_add: DirAdd;
  commands: Commands;
  session_list: SessionList;
  session_rename: SessionRename;
  session_history: SessionHistory;
  session_export: SessionExport;
  session_close: SessionClose;
  session_detach: SessionDetach;
  session_delete: SessionDelete;
  session_apply: SessionApply;
  context: Context;
  compact: Compact;
  rewind: Rewind;
  undo_list: UndoList;
  user_saved: UserSaved;
  diff: Diff;
  diff_file: DiffFile;
  review_diff: ReviewDiff;
  branch_diff: BranchDiff;
  session_prune: SessionPrune;
  file_list: FileList;
  checkout_copy: CheckoutCopy;
  patch_apply: PatchApply;
  verify: Verify;
  patch_secrets: PatchSecrets;
  job_list: JobList;
  job_stop: JobStop;
  job_input: JobInput;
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
}

export interface Results {
  cancel: Acknowledged;
  steer: Acknowledged;
  approval_response: Acknowledged;
  question_response: Acknowledged;
  client_tool_response: Acknowledged;
  buffer_response: Acknowledged;
  shutdown: Acknowledged;
  settings_update: Acknowledged;
  tools_update: Acknowledged;
  dir_add: Acknowledged;
  session_close: Acknowledged;
  session_detach: Acknowledged;
  session_delete: Acknowledged;
  user_saved: Acknowledged;
  checkout_copy: Acknowledged;
  job_stop: Acknowledged;
  login: Acknowledged;
  logout: Acknowledged;
  mcp_add: Acknowledged;
  mcp_remove: Acknowledged;
  mcp_login: Acknowledged;
  mcp_logout: Acknowledged;
  value_read: ValuePage;
  session_start: SessionStarted;
  permissions: RuleReport;
  commands: CommandList;
  session_list: SessionPage;
  session_rename: SessionRenamed;
  session_history: HistoryPage;
  session_export: SessionExported;
  session_apply: Applied;
  context: ContextReport;
  compact: CompactReport;
  rewind: Rewound;
  undo_list: UndoReport;
  diff: DiffReport;
  diff_file: FileTexts;
  review_diff: ReviewFiles;
  branch_diff: ReviewFiles;
  session_prune: SessionsPruned;
  file_list: FilePage;
  patch_apply: PatchApplied;
  verify: CheckReport;
  patch_secrets: SecretPaths;
  job_list: JobReport;
  job_input: JobScreen;
  status: StatusReport;
  trust: TrustReport;
  models: ModelPage;
  mcp_list: McpReport;
}

export type Request =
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
  | PermissionsChange
  | DirAdd
  | Commands
  | SessionList
  | SessionRename
  | SessionHistory
  | SessionExport
  | SessionClose
  | SessionDetach
  | SessionDelete
  | SessionApply
  | Context
  | Compact
  | Rewind
  | UndoList
  | UserSaved
  | Diff
  | DiffFile
  | ReviewDiff
  | BranchDiff
  | SessionPrune
  | FileList
  | CheckoutCopy
  | PatchApply
  | Verify
  | PatchSecrets
  | JobList
  | JobStop
  | JobInput
  | Login
  | Logout
  | Status
  | Trust
  | Models
  | McpAdd
  | McpRemove
  | McpList
  | McpLogin
  | McpLogout;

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
  | SteerQueued
  | RateLimits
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
  | Detached
  | RewoundElsewhere
  | QuestionResolved
  | Acknowledged
  | ValuePage
  | SessionStarted
  | RuleReport
  | CommandList
  | SessionPage
  | SessionRenamed
  | HistoryPage
  | SessionExported
  | Applied
  | ContextReport
  | CompactReport
  | Rewound
  | UndoReport
  | DiffReport
  | FileTexts
  | ReviewFiles
  | SessionsPruned
  | FilePage
  | PatchApplied
  | CheckReport
  | SecretPaths
  | JobReport
  | JobScreen
  | StatusReport
  | TrustReport
  | ModelPage
  | McpReport;

/** The daemon has accepted the prompt and written it to the journal. */
export interface Accepted {
  type: "accepted";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber: number;
  /** The session's title, if that is new: from its first prompt, or another process's rename. */
  title?: string;
  /** The prompt's text, if another client sent it. */
  text?: string;
  /** The `id` that the other client gave it. */
  promptId?: string;
}

export interface Acknowledged {
  type: "result";
  id: string;
  request: "cancel" | "steer" | "approval_response" | "question_response" | "client_tool_response" | "buffer_response" | "shutdown" | "settings_update" | "tools_update" | "dir_add" | "session_close" | "session_detach" | "session_delete" | "user_saved" | "checkout_copy" | "job_stop" | "login" | "logout" | "mcp_add" | "mcp_remove" | "mcp_login" | "mcp_logout";
}

export interface Applied {
  type: "result";
  id: string;
  request: "session_apply";
  checkout: string;
  /** Those that changed, relative to `checkout`: none, if all was there already. */
  files: string[];
  /** Those of `files` that it deleted. */
  deleted: string[];
  /** Where the user's work stays, though a stash or a switch took it out of the worktree. */
  keptPaths: string[];
  /** The worktree's branches and stashes that hold changes which no apply brings. */
  otherRefs: string[];
  /** The number by which `rewind` undoes it. Null if no file changed. */
  undoNumber: number | null;
  /** True if no trust in the checkout is stored, so that a resume must give `trust`. */
  needsTrust?: boolean;
}

export interface ApprovalRequest {
  type: "approval_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  toolUseId: string | null;
  category: "edit" | "command" | "mcp" | "outside" | "secret" | "dangerous" | "protected" | "rule" | "trust" | "consent" | "plan" | "network" | "credential";
  summary: string;
  scopes: Scope[];
  tool?: string;
  kind?: "read" | "edit" | "search" | "command" | "fetch" | "agent" | "other";
  input?: Record<string, unknown>;
  details?: string;
  path?: string;
  diff?: string;
  changes?: FileChange[];
  before?: string;
  after?: string;
  requestId: string;
}

export interface ApprovalResolved {
  type: "approval_resolved";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  requestId: string;
  decision: "allow_once" | "allow_session" | "allow_always" | "allow_sandboxed" | "deny" | "deny_session";
  by: "client" | "timeout" | "end_of_input" | "cancel";
}

export interface ApprovalResponse {
  type: "approval_response";
  id?: string;
  requestId: string;
  decision: "allow_once" | "allow_session" | "allow_always" | "allow_sandboxed" | "deny" | "deny_session";
  /** A message that is passed on to the model. */
  message?: string;
  /** Replaces the tool's input, and is judged afresh. */
  input?: Record<string, unknown>;
  /** Allows only these of the hunks in the request's `changes`, counted from 0. */
  hunks?: number[];
}

/** A fragment of what the model says. Only `text` fragments belong to the answer. */
export interface Assistant {
  type: "assistant";
  subtype: "text" | "thinking" | "draft" | "subagent_text";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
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

/** One of the attempts at a prompt, which the command line makes with `--attempts`. */
export interface AttemptReport {
  number: number;
  /** Null if it never began. */
  sessionId: string | null;
  chosen: boolean;
  /** Null if it passed. */
  error: Failure | null;
  /** Relative to the project's root. */
  changedFiles: string[];
  /** Those of `changedFiles` that existed, and that are tests or that `verify` names. */
  changedTests: string[];
  changedLines: number;
  tokens: number;
  costUsd: number | null;
}

export interface BaseInstructions {
  path: string;
  text: string;
}

/** A request for what `review_diff` gives of a branch, with no session, hook or MCP server. */
export interface BranchDiff {
  type: "branch_diff";
  id: string;
  cwd?: string;
  base: string;
  head: string;
}

/** A request for a file's unsaved text, open until answered or its call or prompt ends. */
export interface BufferRequest {
  type: "buffer_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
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

/** A request to end the session's running and queued prompts. */
export interface Cancel {
  type: "cancel";
  id?: string;
  sessionId?: string;
  /** End only the prompt with this `id`. One that is still queued leaves no trace. */
  promptId?: string;
  /** The same by number, which also reaches another client's prompt in a kept session. */
  promptNumber?: number;
}

export interface ChangedFile {
  /** Relative to the project's root, as in the diff. */
  path: string;
  change: "added" | "modified" | "deleted";
  /** With `summary`: the number of added lines. A binary file has none, nor `removed`. */
  added?: number;
  removed?: number;
  /** With `summary`, for a binary file: the number of the patch's lines that encode it. */
  binaryLines?: number;
}

export interface CheckReport {
  type: "result";
  id: string;
  request: "verify";
  passed: boolean;
  output: string;
}

/** A request to copy the project's listed files, with a repository that borrows the objects. */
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
  /** In a kept session, a call does not wait for its client, and fails while none is there. */
  optional?: boolean;
}

/** The model calls a client's tool. The request is open until answered or the call ends. */
export interface ClientToolRequest {
  type: "client_tool_request";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  toolUseId: string;
  requestId: string;
  name: string;
  input: Record<string, unknown>;
  /** True if a client that has gone was sent this call, and may have run it. */
  repeated?: boolean;
}

export interface ClientToolResponse {
  type: "client_tool_response";
  id?: string;
  requestId: string;
  output: string;
  isError?: boolean;
  images?: ImageAttachment[];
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

/** A request for the commands that a prompt may start with, as `/name arguments`. */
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
  sessionCostUsd: number | null;
  /** The tokens that the summary took, which no prompt's `done` counts. */
  usage: Usage;
  costUsd: number | null;
  /** As in `done`. */
  sideModel?: ModelTotals;
}

export interface Compacted {
  type: "system";
  subtype: "compacted";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  tokensBefore: number;
  tokensAfter: number;
}

/** A request for what fills the main agent's window. It asks no model and changes nothing. */
export interface Context {
  type: "context";
  id: string;
  sessionId?: string;
}

export interface ContextItem {
  /** One line of plain text, for people. */
  label: string;
  tokens: number;
}

export interface ContextPart {
  label: string;
  tokens: number;
  /** Up to five of the largest things in this part, the largest first. */
  items: ContextItem[];
}

export interface ContextReport {
  type: "result";
  id: string;
  request: "context";
  contextTokens: number;
  contextWindow: number;
  /** The size above which older messages are summarised. */
  compactsAtTokens: number;
  /** In the order to show them. Their tokens are estimates that add up to `contextTokens`. */
  parts: ContextPart[];
}

export interface Denial {
  toolUseId: string | null;
  tool: string;
  category: "edit" | "command" | "mcp" | "outside" | "secret" | "dangerous" | "protected" | "rule" | "trust" | "consent" | "plan" | "network" | "credential";
  summary: string;
  reason: string;
}

/** You are no longer attached to this kept session, though you did not ask for that. */
export interface Detached {
  type: "system";
  subtype: "detached";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  reason: "closed" | "died" | "behind" | "end_of_input";
  message: string;
}

/** A request for what a prompt did to files. The session need not be open. */
export interface Diff {
  type: "diff";
  id: string;
  sessionId?: string;
  /** Default: the whole session. */
  promptNumber?: number;
  /** Whether to show edits to files that existed already and that git ignores. Default: true. */
  ignored?: boolean;
  /** Whether to show files that only `verify` changed. Default: true, and never in a worktree. */
  checkOutput?: boolean;
  /** Whether to add `changes` to the result. Default: false. */
  changes?: boolean;
  /** For the whole diff of a worktree: leave `diff` empty, and give `patchFile`. */
  asFile?: boolean;
  /** Leave `diff` empty, and count the lines of each of the `files`. */
  summary?: boolean;
}

/** A request for a file's texts before and after a prompt. The session need not be open. */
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
  /** With `summary`, if there are `files`: the folder from which their paths start. */
  root?: string;
  files: ChangedFile[];
  /** A patch that `git apply` takes at the project's root. */
  diff: string;
  /** What `diff` says, for each of its files. */
  changes?: FileChange[];
  /** The changes that `diff` lacks. */
  skipped: SkippedFile[];
  /** With `asFile`: the patch, which lasts until the next such request or the session's end. */
  patchFile?: string;
  /** Where a worktree's patch keeps the user's work, which a stash or a switch took away. */
  keptPaths?: string[];
  /** A worktree's branches and stashes that hold changes which its patch lacks. */
  otherRefs?: string[];
  /** What commands changed that git ignores, and that is left out. Up to 100 for each prompt. For a worktree, also its folders of dependencies and the files that only `verify` changed. */
  ignoredPaths: string[];
}

/** A request to count a folder as the project, like `addDirs`. The session must be idle. */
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
  promptNumber?: number;
  status: "success" | "error" | "cancelled";
  text: string;
  handedBack?: boolean;
  turns: number;
  usage: Usage;
  costUsd: number | null;
  sessionCostUsd?: number | null;
  sideModel?: ModelTotals;
  costEstimated?: boolean;
  deniedActions: Denial[];
  changedFiles: string[];
  uncertainChanges?: SkippedFile[];
  structuredOutput: unknown;
  error: Failure | null;
  cancelledBy?: "client" | "shutdown" | "signal" | null;
  attempts?: AttemptReport[];
}

export interface ErrorEvent {
  type: "error";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  code: "invalid_json" | "invalid_utf8" | "line_too_long" | "unknown_type" | "invalid_request" | "invalid_id" | "duplicate_id" | "not_found" | "not_running" | "busy" | "shutting_down" | "interrupted" | "detached" | "usage" | "no_model" | "unknown_provider" | "not_logged_in" | "not_trusted" | "invalid_settings" | "no_session" | "session_not_found" | "session_locked" | "no_sandbox" | "no_diff" | "auth_failed" | "billing" | "rate_limited" | "model_not_found" | "model_unavailable" | "model_rejected" | "model_refused" | "connection_failed" | "stream_broken" | "stream_stalled" | "output_limit" | "context_overflow" | "local_model_failed" | "replay_exhausted" | "max_turns" | "max_cost" | "unknown_price" | "timeout" | "repeated_call" | "invalid_schema" | "schema_violation" | "no_answer" | "call_as_text" | "verify_failed" | "hook_blocked" | "setup_failed" | "patch_conflict" | "unapplied_changes" | "storage_failed" | "storage_corrupt" | "storage_too_new" | "internal" | "daemon_died" | "denied" | "findings" | "max_parts" | "forge_failed" | "git_failed" | "no_change" | "publish_refused";
  message: string;
  retryable: boolean;
  cause?: FailureCause;
  retryAfterSeconds?: number;
}

export interface Failure {
  code: "invalid_json" | "invalid_utf8" | "line_too_long" | "unknown_type" | "invalid_request" | "invalid_id" | "duplicate_id" | "not_found" | "not_running" | "busy" | "shutting_down" | "interrupted" | "detached" | "usage" | "no_model" | "unknown_provider" | "not_logged_in" | "not_trusted" | "invalid_settings" | "no_session" | "session_not_found" | "session_locked" | "no_sandbox" | "no_diff" | "auth_failed" | "billing" | "rate_limited" | "model_not_found" | "model_unavailable" | "model_rejected" | "model_refused" | "connection_failed" | "stream_broken" | "stream_stalled" | "output_limit" | "context_overflow" | "local_model_failed" | "replay_exhausted" | "max_turns" | "max_cost" | "unknown_price" | "timeout" | "repeated_call" | "invalid_schema" | "schema_violation" | "no_answer" | "call_as_text" | "verify_failed" | "hook_blocked" | "setup_failed" | "patch_conflict" | "unapplied_changes" | "storage_failed" | "storage_corrupt" | "storage_too_new" | "internal" | "daemon_died" | "denied" | "findings" | "max_parts" | "forge_failed" | "git_failed" | "no_change" | "publish_refused";
  message: string;
  /** Whether the same request may succeed later with nothing changed. */
  retryable: boolean;
  /** The failure of the last model request, where a limit left no room to try it again. */
  cause?: FailureCause;
  /** How long the model's provider asks you to wait. */
  retryAfterSeconds?: number;
}

export interface FailureCause {
  code: "invalid_json" | "invalid_utf8" | "line_too_long" | "unknown_type" | "invalid_request" | "invalid_id" | "duplicate_id" | "not_found" | "not_running" | "busy" | "shutting_down" | "interrupted" | "detached" | "usage" | "no_model" | "unknown_provider" | "not_logged_in" | "not_trusted" | "invalid_settings" | "no_session" | "session_not_found" | "session_locked" | "no_sandbox" | "no_diff" | "auth_failed" | "billing" | "rate_limited" | "model_not_found" | "model_unavailable" | "model_rejected" | "model_refused" | "connection_failed" | "stream_broken" | "stream_stalled" | "output_limit" | "context_overflow" | "local_model_failed" | "replay_exhausted" | "max_turns" | "max_cost" | "unknown_price" | "timeout" | "repeated_call" | "invalid_schema" | "schema_violation" | "no_answer" | "call_as_text" | "verify_failed" | "hook_blocked" | "setup_failed" | "patch_conflict" | "unapplied_changes" | "storage_failed" | "storage_corrupt" | "storage_too_new" | "internal" | "daemon_died" | "denied" | "findings" | "max_parts" | "forge_failed" | "git_failed" | "no_change" | "publish_refused";
  message: string;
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

/** One file's diff, ready to draw. */
export interface FileChange {
  path: string;
  created: boolean;
  /** How many lines. */
  added: number;
  removed: number;
  /** Each changed place with its context. An empty or binary file has none. */
  hunks: LineRun[][];
}

export interface FileEdit {
  path: string;
  diff: string;
}

/** A request for the files under `cwd` that git tracks or does not ignore. */
export interface FileList {
  type: "file_list";
  id: string;
  cwd?: string;
  cursor?: string;
}

export interface FilePage {
  type: "result";
  id: string;
  request: "file_list";
  nextCursor: string | null;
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
  request: "session_history";
  nextCursor: string | null;
  events: (Ready | Init | SettingsChanged | SettingsSaved | Notice | Progress | McpStatus | Retry | McpLoginStarted | SteerQueued | RateLimits | TurnComplete | Compacted | Verified | Accepted | UserMessage | Assistant | ToolUseBegin | ToolInput | ToolOutput | ToolUseEnd | ApprovalRequest | ApprovalResolved | QuestionRequest | ClientToolRequest | Done | ErrorEvent | Todos | JobChanged | BufferRequest | Detached | RewoundElsewhere | QuestionResolved)[];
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
  promptNumber?: number;
  sessionCostUsd: number | null;
  cwd: string;
  model: string | null;
  fallbackModel?: string;
  mode: "agent" | "ask" | "plan";
  thinkingMode: "on" | "off";
  effort: "low" | "medium" | "high" | "max";
  maxMode: boolean;
  approvals: "ask" | "sandboxed";
  tools: string[];
  sandbox: "landlock" | "sandbox-exec" | "none";
  sandboxGaps: SandboxGap[];
  contextTokens?: number;
  contextWindow?: number;
  title?: string;
  addDirs?: string[];
  worktree?: WorktreeEntry;
  keepAlive?: boolean;
  unattended?: boolean;
  /** Of a kept session: the first `promptNumber` whose events all come live. */
  liveFrom?: number;
}

/** A background job began or ended. Between prompts, its `id` is null. */
export interface JobChanged {
  type: "system";
  subtype: "job";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  job: number;
  command: string;
  state: "running" | "exited" | "stopped";
  exitCode: number | null;
  tty?: boolean;
}

export interface JobEntry {
  /** The job's number within its session. */
  job: number;
  /** The start of its command, on one line. */
  command: string;
  state: "running" | "exited" | "stopped";
  /** Null unless it has exited; negative after a signal. */
  exitCode: number | null;
  /** True if it has a terminal, which `job_input` types to. */
  tty?: boolean;
}

/** A request to type to a job's terminal, as the user. No rule or hook applies to it. */
export interface JobInput {
  type: "job_input";
  id: string;
  sessionId?: string;
  job: number;
  /** The keys, in which a newline is Enter. With none, the request only shows the screen. */
  text: string;
  /** Answer at once, with a `screen` whose escape codes give its colours and its cursor. */
  raw?: boolean;
}

/** A request for the session's running background jobs, and the latest that have ended. */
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

export interface JobScreen {
  type: "result";
  id: string;
  request: "job_input";
  /** The masked screen, once the program has answered or two seconds have passed. */
  screen: string;
}

/** A request to stop a background job. It is answered once it has ended. */
export interface JobStop {
  type: "job_stop";
  id: string;
  sessionId?: string;
  job: number;
}

/** Neighbouring lines of a diff that all stay, come or go. */
export interface LineRun {
  kind: "context" | "added" | "removed";
  /** Where the run begins in the old text, counted from 1. It is 0 if that text is empty. */
  oldLine: number;
  /** The same for the new text. */
  newLine: number;
  /** The lines, with their line ends. */
  text: string;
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

/** A login to a remote server. `system/mcp_login` gives the address for the user to open. */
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
  promptNumber?: number;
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
  promptNumber?: number;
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
  request: "models";
  nextCursor: string | null;
  /** The models' names, as the `model` setting takes them. */
  models: string[];
  /** The same models, in the same order. */
  details: ModelEntry[];
}

/** What one model used. */
export interface ModelTotals {
  model: string;
  usage: Usage;
  costUsd: number | null;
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
  promptNumber?: number;
  code: string;
  message: string;
  /** Present if `done` tells the same in `uncertainChanges`. Show only one of the two. */
  certainty?: "doubtful" | "unknown";
  /** The call that a `tool_waits` is about. */
  toolUseId?: string;
  /** The message that a `steer_dropped` is about. */
  text?: string;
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

/** A request to merge a patch into the project's files, whole or not at all. */
export interface PatchApply {
  type: "patch_apply";
  id: string;
  cwd?: string;
  patch?: string;
  /** In place of `patch`, the absolute path of one that is too long for a line. */
  patchFile?: string;
  /** The session whose `diff` it is, which holds the merge's base and can undo the apply. */
  sessionId?: string;
  /** An earlier request may have applied it. */
  maybeApplied?: boolean;
}

/** A request to find the files to which a patch adds a secret. */
export interface PatchSecrets {
  type: "patch_secrets";
  id: string;
  cwd?: string;
  /** An absolute path. */
  patchFile: string;
}

/** Permission rules, such as `Bash(npm test *)`. */
export interface Permissions {
  deny?: string[];
  ask?: string[];
  allow?: string[];
}

/** A request for the session's rules, after any change. A change applies at once. */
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
  promptNumber?: number;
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
  literal?: boolean;
  maxTurns?: number;
  maxCostUsd?: number;
  timeoutSeconds?: number;
  jsonSchema?: Record<string, unknown> | boolean;
  schemaMode?: "enforce" | "guide";
  verify?: string;
  verifyTries?: number;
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
  promptNumber?: number;
  toolUseId: string;
  requestId: string;
  question: string;
  options: string[];
}

/** A question in a kept session is no longer open. */
export interface QuestionResolved {
  type: "question_resolved";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  requestId: string;
  answer: string | null;
}

export interface QuestionResponse {
  type: "question_response";
  id?: string;
  requestId: string;
  answer: string;
}

export interface RateLimit {
  /** What is counted, in the provider's word, such as `requests`, `tokens` or `input-tokens`. */
  name: string;
  limit: number | null;
  remaining: number;
  /** How long until the whole limit is free again. */
  resetSeconds: number | null;
}

/** What a response of the provider's says of the account's rate limits. */
export interface RateLimits {
  type: "system";
  subtype: "rate_limit";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  model: string;
  limits: RateLimit[];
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
  promptNumber?: number;
  attempt: number;
  maxAttempts: number;
  delaySeconds: number;
  error: Failure;
  /** The model that failed, and is asked again after the delay. */
  model?: string;
}

/** A request for a change to review: by default the uncommitted one, with untracked files. */
export interface ReviewDiff {
  type: "review_diff";
  id: string;
  sessionId?: string;
  fromPr?: number;
  /** Without `fromPr`: take the commits since the branch left this one. */
  base?: string;
  /** With `base` or `since`, and no `fromPr`: the last of those commits. Default: `HEAD`. */
  head?: string;
  /** Take only what is new since this commit. Without `base` or `fromPr`, it is the base too. */
  since?: string;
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
  request: "review_diff" | "branch_diff";
  root: string;
  /** Where the diff is from, and whether that was confirmed. */
  source: string;
  /** The commit whose lines the new side shows, if it is committed and known. */
  commit: string | null;
  contextWindow: number;
  files: ReviewFile[];
  /** The changed files that are secret, binary, generated or too large. */
  skipped: SkippedFile[];
  scope: ReviewScope;
  /** What a reader must know of the scope, such as why `since` could not be used. */
  notes: string[];
  /** If `files` has only what is new: the whole change, on whose lines a forge takes comments. */
  wholeFiles?: ReviewFile[];
  /** A pull request's title and text, if `gh` gave them. */
  description: string;
  /** The base's `AGENTS.md` files that apply to `files`, the outermost first. */
  baseInstructions: BaseInstructions[];
}

/** What a review takes. Null stands for what is unknown, or does not apply. */
export interface ReviewScope {
  uncommitted: boolean;
  /** The name of what the change is to be merged into. */
  base: string | null;
  /** The commit at which the change leaves its base. */
  fork: string | null;
  head: string | null;
  /** The commit after which the review begins, unless it takes the whole change. */
  since: string | null;
  commits: number | null;
  /** The changed files, with those that are left out. */
  files: number;
}

/** A request to return the session to before a prompt, or with `undo` to before its rewind. */
export interface Rewind {
  type: "rewind";
  id: string;
  sessionId?: string;
  promptNumber?: number;
  /** Take back the latest rewind or apply that stands. After later prompts, only its files. */
  undo?: boolean;
  /** With `undo`: take back the rewind, apply or undo that has this number. */
  undoNumber?: number;
  /** Whether to restore files as well. Default: true. */
  files?: boolean;
  /** Change nothing, and report what would change. */
  dryRun?: boolean;
  /** Also take back uncertain changes, and overwrite later ones. `undo` brings them back. */
  force?: boolean;
}

export interface Rewound {
  type: "result";
  id: string;
  request: "rewind";
  contextTokens: number;
  contextWindow: number;
  /** The prompt that was taken back, to edit and send again. */
  text: string;
  /** Every file that it changed. */
  restored: string[];
  /** Those of `restored` that it deleted. */
  deleted: string[];
  /** Those of `restored` that changed while a command ran. Show them to a person beforehand. */
  byCommands: string[];
  /** The number by which it can be undone. */
  undoNumber: number;
  /** With `undo`: what was taken back. */
  undone?: UndoEntry;
  skipped: SkippedFile[];
  /** What commands changed that git ignores, and that is left out. Up to 100 for each prompt. */
  ignoredPaths: string[];
  /** Whether git's `HEAD` has moved since. A rewind restores files, and leaves commits. */
  headMoved: boolean;
}

/** Another client rewound this kept session, or undid that. Read its history again. */
export interface RewoundElsewhere {
  type: "system";
  subtype: "rewound";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  /** As in `system/init`. */
  liveFrom: number;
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

/** Something that the sandbox cannot close on this host. */
export interface SandboxGap {
  code: "files" | "network" | "proxy_ports" | "loopback_relays" | "unix_sockets" | "unix_socket_check" | "signals" | "truncation" | "metadata" | "moves";
  /** A sentence for people. */
  message: string;
}

/** The calls that a lasting decision would allow or deny. */
export interface Scope {
  decision: "allow_session" | "allow_always" | "allow_sandboxed" | "deny_session";
  description: string;
  rules: string[];
}

export interface SecretPaths {
  type: "result";
  id: string;
  request: "patch_secrets";
  paths: string[];
}

/** A request to merge a worktree's changes into its checkout. The session need not be open. */
export interface SessionApply {
  type: "session_apply";
  id: string;
  sessionId?: string;
}

export interface SessionClose {
  type: "session_close";
  id: string;
  sessionId?: string;
  /** Remove the worktree's files. A resume brings back those that git does not ignore. */
  packWorktree?: boolean;
}

export interface SessionDelete {
  type: "session_delete";
  id: string;
  sessionId?: string;
  /** Delete it even if its worktree has changes that were never applied. */
  force?: boolean;
}

/** A request to leave a kept session, which goes on. */
export interface SessionDetach {
  type: "session_detach";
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
  /** `waiting` is for an answer, `idle` is open with no prompt, and `closed` is open nowhere. */
  state: "running" | "waiting" | "idle" | "closed";
  /** True while it is kept, so that a resume attaches to it. */
  keepAlive?: boolean;
  /** True if it works in a worktree. */
  worktree?: boolean;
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

/** A request for a session's past events. The session need not be open. */
export interface SessionHistory {
  type: "session_history";
  id: string;
  sessionId?: string;
  /** Leave out the prompt with this number and all later ones, as for a `liveFrom`. */
  before?: number;
  cursor?: string;
}

/** A request for the stored sessions that hold a prompt, most recently used first. */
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
  request: "session_list";
  nextCursor: string | null;
  sessions: SessionEntry[];
}

/** A request to delete the closed sessions that have not been used for some time. */
export interface SessionPrune {
  type: "session_prune";
  id: string;
  cwd?: string;
  olderThanDays: number;
  allProjects?: boolean;
  dryRun?: boolean;
  /** Also delete the sessions that are `unapplied`. */
  force?: boolean;
}

/** A new title for a session. The session may be closed, or open in any process. */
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
  worktree?: boolean;
  setup?: string;
  fallbackModels?: string[];
  sideModel?: string;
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
  setupTimeoutSeconds?: number;
  save?: boolean;
  keepJobs?: boolean;
  keepAlive?: boolean;
  attachOnly?: boolean;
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
  /** The old sessions whose worktrees have changes that were never applied. */
  unapplied: string[];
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
  promptNumber?: number;
  sessionCostUsd: number | null;
  cwd: string;
  model: string | null;
  fallbackModel?: string;
  mode: "agent" | "ask" | "plan";
  thinkingMode: "on" | "off";
  effort: "low" | "medium" | "high" | "max";
  maxMode: boolean;
  approvals: "ask" | "sandboxed";
  tools: string[];
  sandbox: "landlock" | "sandbox-exec" | "none";
  sandboxGaps: SandboxGap[];
  contextTokens?: number;
  contextWindow?: number;
  title?: string;
  addDirs?: string[];
  worktree?: WorktreeEntry;
  keepAlive?: boolean;
  unattended?: boolean;
}

/** Settings became the user's defaults. */
export interface SettingsSaved {
  type: "system";
  subtype: "settings_saved";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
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
  /** Present unless the change is certain, and was left out for another reason. `doubtful`: a command of the prompt's ran, but so did someone else, or the content came from a place that is not recorded. `unknown`: nobody knows who changed it, or what changed. */
  certainty?: "doubtful" | "unknown";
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
  /** Where the project's repository is kept, or null if the project is no git checkout. */
  gitFolder: string | null;
  trusted: boolean;
  sandbox: "landlock" | "sandbox-exec" | "none";
  /** What this host leaves open, the gravest first. */
  sandboxGaps: SandboxGap[];
  settingsPath: string;
  /** The names of the daemon's variables that commands do not get. */
  withheldVariables: string[];
}

/** A message for the running prompt, added at its next turn boundary. */
export interface Steer {
  type: "steer";
  id?: string;
  sessionId?: string;
  text: string;
  attachments?: (FileAttachment | TextAttachment | ImageAttachment)[];
  /** As in `prompt`. Default: that of the running prompt. */
  literal?: boolean;
}

/** A steering message is stored. Its `user_message` or its `steer_dropped` will follow. */
export interface SteerQueued {
  type: "system";
  subtype: "steer_queued";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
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
  promptNumber?: number;
  todos: Todo[];
}

export interface ToolInput {
  type: "tool_input";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  toolUseId: string;
  kind: "read" | "edit" | "search" | "command" | "fetch" | "agent" | "other";
  title: string;
  paths: string[];
  role?: "todos" | "plan" | "question" | "job";
  body?: string;
  input: Record<string, unknown>;
}

/** A fragment of a running command's output. */
export interface ToolOutput {
  type: "tool_output";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  toolUseId: string;
  text: string;
}

export interface ToolUseBegin {
  type: "tool_use_begin";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
  toolUseId: string;
  name: string;
}

export interface ToolUseEnd {
  type: "tool_use_end";
  id: string | null;
  sessionId: string | null;
  parentToolUseId?: string;
  promptNumber?: number;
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
  /** What `diff` says, for each file. */
  changes?: FileChange[];
}

/** A request to replace the session's client tools. */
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
  promptNumber?: number;
  contextTokens: number;
  contextWindow: number;
  sessionCostUsd: number | null;
  turn: number;
  /** The model that answered, at whose price `costUsd` is. */
  model?: string;
  usage: Usage;
  costUsd: number | null;
}

export interface UndoEntry {
  undoNumber: number;
  kind: "rewind" | "apply" | "undo";
  /** The first prompt that a rewind took back. */
  promptNumber?: number;
  fileCount: number;
  /** Whether it is a rewind or an apply that has not been wholly undone. */
  stands: boolean;
  /** Whether undoing it also brings back prompts, as it does until the conversation goes on. */
  withConversation: boolean;
}

/** A request for the rewinds and applies that can be undone. The session may be closed. */
export interface UndoList {
  type: "undo_list";
  id: string;
  sessionId?: string;
}

export interface UndoReport {
  type: "result";
  id: string;
  request: "undo_list";
  /** Oldest first. A plain `undo` takes the last that `stands`. */
  entries: UndoEntry[];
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

/** A steering message reached the model, or a prompt of the history or another client began. */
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

/** The news that the user has saved, created or deleted a file, which no prompt then claims. It reaches every session that has the same lurus home, in any process. */
export interface UserSaved {
  type: "user_saved";
  id?: string;
  sessionId?: string;
  /** Absolute, or relative to the session's folder. */
  path: string;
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
  promptNumber?: number;
  passed: boolean;
  output: string;
}

/** A request to run a check in `cwd`, confined as a prompt's `verify` is. No model is asked. */
export interface Verify {
  type: "verify";
  id: string;
  cwd?: string;
  command: string;
  /** Those of the prompt whose check it is. */
  settings?: Settings;
  timeoutSeconds?: number;
}

export interface WorktreeEntry {
  path: string;
  /** The project of which it is a copy, and to which `session_apply` brings its changes. */
  checkout: string;
}
