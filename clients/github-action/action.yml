name: lurus
description: Review a pull request with lurus, or run a prompt.

inputs:
  model:
    description: The model, as PROVIDER/NAME.
    required: true
  api-key:
    description: That provider's key, from a secret.
  prompt:
    description: A prompt to run in place of a review. Nothing is posted.
  instructions:
    description: What the review should look for.
  fail-on:
    description: Fail on a finding of this severity or a worse one (error, warning or note).
  args:
    description: More flags for lurus, quoted as in a shell. Nothing is expanded.
  github-token:
    description: Posts the review, which takes `pull-requests` write. If empty, nothing is posted.
    default: ${{ github.token }}

outputs:
  answer:
    description: The answer to a prompt.
    value: ${{ steps.run.outputs.answer }}
  findings:
    description: How many findings lie on the diff, those posted earlier included.
    value: ${{ steps.run.outputs.findings }}
  review-file:
    description: The path of the review, as `lurus review -o github` prints it.
    value: ${{ steps.run.outputs.review-file }}
  review-url:
    description: The address of the posted review. Empty if it had nothing new.
    value: ${{ steps.post.outputs.review-url }}

runs:
  using: composite
  steps:
    - name: Install lurus
      id: install
      shell: bash
      run: python3 -Es "$GITHUB_ACTION_PATH/install.py"

    # The only step with the model's key. It has no token.
    - name: Run lurus
      id: run
      shell: bash
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        LURUS_MODEL: ${{ inputs.model }}
        LURUS_API_KEY: ${{ inputs.api-key }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_INSTRUCTIONS: ${{ inputs.instructions }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_ARGS: ${{ inputs.args }}
      run: python3 -Es "$GITHUB_ACTION_PATH/run.py"

    # The only step with the token. By now lurus and its commands have ended.
    - name: Post the review
      id: post
      if: steps.run.outputs.review-file != ''
      shell: bash
      env:
        REVIEW_FILE: ${{ steps.run.outputs.review-file }}
        FAILURE: ${{ steps.run.outputs.failure }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
      run: python3 -Es "$GITHUB_ACTION_PATH/post.py"
