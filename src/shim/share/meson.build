policy_sources = files('demand.c', 'joint_choice.c', 'ladder.c', 'member.c', 'ranks.c')
shim_sources += policy_sources + files(
  'arenas.c',
  'asking.c',
  'figures.c',
  'finding_room.c',
  'gathering.c',
  'membership.c',
  'promises.c',
  'rank_growth.c',
  'room_request.c',
  'wait_limit.c',
  'yield.c',
)
