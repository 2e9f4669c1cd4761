task: rrv2_am_tagged
class: !function harness_ext.UserTask
extends: rrv2_am_concrete
answer: am_tagged.jinja
parser: !function tagged.am_tagged
