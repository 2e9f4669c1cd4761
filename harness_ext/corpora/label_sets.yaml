# The built-in label sets, by corpus name. Prompts show the names and definitions, so a change raises the tasks' version.
# The labels of DISAPERE are Kennard et al.'s (2022) and those of F1000RD are Kuznetsov et al.'s (2022), without the
# prefixes that the files give them. The definitions are this project's wording, not the annotators' guidelines.

sample_labels:
  genre: &review a peer review of a scientific paper
  definitions:
    summary: describes what the paper does, without judging it
    strength: praises the paper or a part of it
    weakness: states a flaw of the paper, or explains why it matters
    request: asks the authors a question, or asks for a change
    heading: only introduces the lines after it
    other: anything else, such as the overall verdict or a remark about the reviewer

disapere_review_action:
  genre: *review
  definitions:
    evaluative: judges the paper, without asking for anything
    request: asks the authors for information or for a change
    fact: states something objective, usually to support a judgement
    structuring: summarises or quotes the paper, or is a heading
    social: a greeting, thanks or other courtesy
    other: a sentence of another kind, such as a bibliography entry
    none: not a sentence of its own, such as stray punctuation or the rest of the previous line

disapere_fine_review_action:
  genre: *review
  definitions:
    structuring_summary: summarises the paper
    structuring_heading: a heading, or a sentence that only introduces the lines after it
    structuring_quote: quotes the paper
    request_clarification: asks what something in the paper means, or for a factual detail
    request_explanation: asks why a choice was made or why a result occurs
    request_experiment: asks for a further experiment or analysis
    request_result: asks for more about the results, such as details or further numbers
    request_edit: asks for a change to the text, such as a rewrite or a citation
    request_typo: points out a typo or a similarly trivial error
    none: any other line, such as a judgement, a fact or a courtesy

disapere_aspect:
  genre: *review
  definitions:
    substance: a judgement or request about the amount of experiments and analysis, or how good the results are
    soundness_correctness: a judgement or request about whether the method is valid and the claims are supported
    clarity: a judgement or request about the writing, structure or figures
    originality: a judgement or request about what is new in the work
    motivation_impact: a judgement or request about whether the problem and the work matter
    meaningful_comparison: a judgement or request about the choice of baselines and related work
    replicability: a judgement or request about the details, code or data needed to reproduce the work
    other: a judgement or request about something else
    none: addresses no quality of the paper, such as a summary, a heading or a fact

disapere_polarity:
  genre: *review
  definitions:
    positive: a judgement or request that speaks for accepting the paper
    negative: a judgement or request that speaks against accepting the paper
    none: speaks neither for nor against the paper, such as a summary, a fact or a neutral question

disapere_rebuttal_stance:
  genre: &reply the authors' reply to a peer review of their scientific paper
  definitions:
    concur: goes along with the reviewer, by answering, agreeing, or making or promising a change
    dispute: rejects or plays down a criticism, question or request
    nonarg: takes no stance, such as thanks, a summary, or a quotation of the review
    other: not a sentence, such as stray punctuation

disapere_rebuttal_action:
  genre: *reply
  definitions:
    answer: gives the explanation or clarification that the reviewer asked for
    done: says that a change has been made to the paper
    by_cr: promises a change for the final version of the paper
    future: leaves a suggestion to later work
    accept_praise: acknowledges or builds on the reviewer's praise
    concede_criticism: admits that a criticism is right
    mitigate_criticism: admits a criticism, but argues that it matters little
    reject_criticism: argues that a criticism is wrong
    reject_request: declines to do what the reviewer asked
    refute_question: argues that a question rests on a mistake, or that the paper already answers it
    contradict_assertion: denies something that the reviewer stated as a fact
    structuring: quotes or names the part of the review that is answered next
    summary: sums up the reply, or restates the paper
    social: a greeting, thanks or other courtesy
    followup: asks the reviewer for more information
    other: a sentence of another kind, such as a bibliography entry
    none: not a sentence, such as stray punctuation

f1000rd_pragmatics:
  genre: *review
  definitions:
    recap: reports what the paper says or does, without judging it
    strength: gives a positive opinion of the paper
    weakness: gives a negative opinion of the paper
    todo: asks the authors a question, or recommends that they do something
    structure: a heading or other line that only organises the review
    other: anything else, such as background knowledge, the reviewer's own reasoning or a courtesy
