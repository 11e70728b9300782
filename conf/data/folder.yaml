# Your own recordings, as <class>/<recording> or <split>/<class>/<recording>.
_target_: fedsnn.Folder
source: null # the folder, or an archive of it
root: data # the folder for prepared files and downloads
classes: null # the classes to keep, such as [1, 7]; null keeps all
dt_ms: null # the length of a step; null works it out from the data
duration_ms: null # the length of an example; null works it out from the data
polarity: null # events only: true gives ON and OFF their own inputs; false and null merge them
crop: null # [x, y, width, height] of the pixels to keep; null keeps all
downsample: null # merges blocks of this many pixels a side, after the crop
sensor: null # events only: [width, height]; null takes it from the files
start: null # events only: a recording starts at time zero or at its first_event; null works it out
time_unit: null # the unit of t in NumPy event files: s, ms or us; null is us for integers
bands: null # audio only: the bands of the filter bank; null is 32
test_share: null # the share of each class held for testing where the folder has no splits; null is 0.2
owner_pattern: null # a regular expression whose first group finds the owner in a file's name
