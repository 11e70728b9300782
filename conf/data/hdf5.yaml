# An HDF5 file: a fedsnn store, or either layout of the FL-SNN authors. Keys left null keep what the file has.
_target_: fedsnn.HDF5
source: null # the file
root: data # the folder for prepared files and downloads
classes: null # the classes to keep, such as [1, 7]; null keeps all
dt_ms: null # the length of a step; null works it out from the data
duration_ms: null # the length of an example; null works it out from the data
polarity: null # true gives ON and OFF events their own inputs; false merges them, as null does for events
crop: null # [x, y, width, height] of the pixels to keep; null keeps all
downsample: null # merges blocks of this many pixels a side, after the crop
