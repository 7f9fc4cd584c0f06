name: lurus
description: Answer a mention, turn an issue into a pull request, mend a check or review a change.

inputs:
  model:
    description: The model, as PROVIDER/NAME.
    required: true
  api-key:
    description: That provider's key, from a secret.
  mention:
    description: The name that the bot answers to.
    default: "@lurus"
  label:
    description: An issue that gets this label becomes a pull request.
    default: lurus
  assignee:
    description: An issue that is assigned to this account becomes a pull request.
  prompt:
    description: A prompt to run, whatever the event. Only a change that it makes is published.
  instructions:
    description: What a review should look for.
  fail-on:
    description: Fail on a finding of this severity or a worse one (error, warning or note).
  args:
    description: More flags for `lurus bot run`, quoted as in a shell. Nothing is expanded.
  github-token:
    description: Reads the thread and publishes. If empty, a review or a prompt runs unpublished.
    default: ${{ github.token }}

outputs:
  task:
    description: What the event asked for (mention, issue, check, review or prompt), if anything.
    value: ${{ steps.fetch.outputs.task }}
  answer:
    description: The model's answer, except in a review.
    value: ${{ steps.run.outputs.answer }}
  change-url:
    description: The address of the commit that was pushed, or of the pull request that was opened.
    value: ${{ steps.publish.outputs.change-url }}
  findings:
    description: How many findings of this review lie on the diff, those posted earlier included.
    value: ${{ steps.run.outputs.findings }}
  review-file:
    description: The path of the review, as `lurus review -o github` prints it.
    value: ${{ steps.run.outputs.review-file }}
  review-url:
    description: The address of the posted review. Empty if that commit has one already.
    value: ${{ steps.publish.outputs.review-url }}

runs:
  using: composite
  steps:
    - name: Install lurus
      id: install
      shell: bash
      env:
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_ARGS: ${{ inputs.args }}
      run: python3 -Es "$GITHUB_ACTION_PATH/install.py"

    # A runner that cancels a job signals only a step's first process, hence each `exec`.
    - name: Read the event
      id: fetch
      shell: bash
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        LURUS_FORGE_TOKEN: ${{ inputs.github-token }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_MENTION: ${{ inputs.mention }}
        INPUT_LABEL: ${{ inputs.label }}
        INPUT_ASSIGNEE: ${{ inputs.assignee }}
        INPUT_INSTRUCTIONS: ${{ inputs.instructions }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec python3 -Es "$GITHUB_ACTION_PATH/step.py" fetch

    # The only step with the model's key. It has no token.
    - name: Run lurus
      id: run
      if: steps.fetch.outputs.folder != ''
      shell: bash
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        FOLDER: ${{ steps.fetch.outputs.folder }}
        LURUS_MODEL: ${{ inputs.model }}
        LURUS_API_KEY: ${{ inputs.api-key }}
        # The runners of Gitea and Forgejo put every input into the environment of every step.
        INPUT_GITHUB-TOKEN: ""
        INPUT_INSTRUCTIONS: ${{ inputs.instructions }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec python3 -Es "$GITHUB_ACTION_PATH/step.py" run

    # By now lurus and its commands have ended. A run that failed or was cancelled is told too.
    # They may have left programs on the PATH, as in a virtualenv, so none is looked up there.
    - name: Publish
      id: publish
      if: always() && steps.fetch.outputs.folder != '' && inputs.github-token != ''
      shell: /bin/sh -e {0}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        PROGRAM: ${{ steps.install.outputs.program }}
        FOLDER: ${{ steps.fetch.outputs.folder }}
        TASK: ${{ steps.fetch.outputs.task }}
        LURUS_FORGE_TOKEN: ${{ inputs.github-token }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_MENTION: ${{ inputs.mention }}
        INPUT_LABEL: ${{ inputs.label }}
        INPUT_ASSIGNEE: ${{ inputs.assignee }}
      run: exec "$PYTHON" -Es "$GITHUB_ACTION_PATH/step.py" publish
