// What to say of a failure in an editor. The daemon's own messages name flags and terminal commands.
import type { Failure } from "lurus-client";
import type { Button, Command } from "../../src/messages";

export interface Advice {
  cause: string;
  remedy: string;
  button?: Button;
  /** Whether the daemon's message holds what the user needs most, such as the provider's reason. */
  needsMessage?: boolean;
}

const offer = (label: string, type: Command): Button => ({ label, action: { type } });
const LOG_IN = offer("Log in", "login");
const MODEL = offer("Choose a model", "model");
const RESTART = offer("Restart lurus", "restart");
const LATER = "Send a message to try again, or choose another model.";
const GO_ON = "Send a message to go on.";
const OTHER_MODEL = "Another model may do better.";

const ADVICE: Partial<Record<Failure["code"], Advice>> = {
  auth_failed: { cause: "The provider refused the key.", remedy: "", button: LOG_IN },
  not_logged_in: { cause: "There is no key for this provider.", remedy: "", button: LOG_IN },
  no_model: { cause: "No model is chosen.", remedy: "Log in to a provider.", button: LOG_IN },
  unknown_provider: { cause: "The model's provider is not known.", remedy: "", button: MODEL },
  model_not_found: { cause: "The provider does not have this model.", remedy: "", button: MODEL },
  billing: {
    cause: "The account has no credit or quota left.",
    remedy: "Add some with the provider, or log in to another.",
    button: LOG_IN,
  },
  rate_limited: { cause: "The provider's rate limit is reached.", remedy: LATER, button: MODEL },
  model_unavailable: { cause: "The model is unavailable.", remedy: LATER, button: MODEL },
  stream_broken: { cause: "The answer broke off.", remedy: LATER, button: MODEL },
  stream_stalled: { cause: "The model stopped answering.", remedy: LATER, button: MODEL },
  connection_failed: {
    cause: "The provider could not be reached.",
    remedy: "Check the network and send a message, or log in with another address.",
    button: LOG_IN,
  },
  model_rejected: {
    cause: "The provider rejected the request.",
    remedy: "",
    button: MODEL,
    needsMessage: true,
  },
  model_refused: {
    cause: "The model declined to answer.",
    remedy: "Rewind and ask in other words, or choose another model.",
    button: MODEL,
  },
  local_model_failed: {
    cause: "The local model could not be started.",
    remedy: "",
    button: MODEL,
    needsMessage: true,
  },
  output_limit: { cause: "The answer is too long for the model.", remedy: "Ask for it in parts." },
  context_overflow: {
    cause: "The chat no longer fits the model's context.",
    remedy: "Rewind, choose a model with a larger context, or start afresh.",
    button: offer("New chat", "new"),
  },
  no_answer: { cause: "The model gave no answer.", remedy: OTHER_MODEL, button: MODEL },
  call_as_text: { cause: "The model cannot call tools.", remedy: OTHER_MODEL, button: MODEL },
  repeated_call: {
    cause: "The model kept repeating the same call.",
    remedy: "Tell it what to try instead.",
  },
  max_turns: { cause: "The prompt reached its limit of turns.", remedy: GO_ON },
  max_cost: { cause: "The prompt reached its limit of cost.", remedy: GO_ON },
  timeout: { cause: "The prompt reached its limit of time.", remedy: GO_ON },
  daemon_died: { cause: "lurus ended while this prompt ran.", remedy: GO_ON },
  detached: { cause: "This window lost its link to the chat.", remedy: "", button: RESTART },
  internal: {
    cause: "lurus met a fault of its own.",
    remedy: "",
    button: offer("Show log", "log"),
  },
};

/** For any other code, the daemon's message is the best that there is. */
export function adviceFor({ code }: Pick<Failure, "code">): Advice | undefined {
  return ADVICE[code];
}
