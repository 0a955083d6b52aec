"""Every tuning constant of the decision rule. `benchmarks/ablation.py` shows what each one buys.

Array sizes, work schedules and floating-point limits are not here: they stand beside their code.
A *scale* is a feature's robust standard deviation.
"""

# Sample counts
WARM_UP = 200
SETTLED_COUNT = 1000  # after so many, a first occurrence is a change in the stream
SHORT_WINDOW = 32  # the least that a mean is trusted from, and the length of a chance excursion
MIN_RECURRENCES = 7  # occurrences that make a rate: of a novel value, an alarm or a tail
RETAINED_FRACTION = 0.5  # of the model's age: early samples were seen through a poor geometry

# Encoder: numbers
HUBER_CLIP = 4.0  # in mean absolute deviations: 5% of distant outliers inflate a scale by a sixth
MIN_SCALE_PER_STEP = 0.6  # adjacent values of a flag or a count are closer than `GAP_WIDTH`
KNEE = 3.0  # in scales: the extent of ordinary variation, beyond which values are compressed
NORMAL_TAIL_SCALE = 16.0  # of the logarithmic compression: 25σ becomes 17
HEAVY_TAIL_SCALE = 0.5  # a Cauchy feature's one-in-a-million value becomes 9
# In scales. A heavy tail has values in both bands; a small mode or distant outliers in one only.
NEAR_TAIL_START = 3.5
FAR_TAIL_START = 8.0
TAIL_BAND_RATIO = 1.7  # a band's end over its start
FAR_TAIL_WEIGHT = 5.0  # the near band's mass over the far band's, for a moderately heavy tail
HEAVY_TAIL_FRACTION = 0.003  # the near band's mass that halves the tail scale; a normal has 0.0005
STATIONARY_WANDER = 0.3  # in deviations: chance and short memory move a recent mean this far
WANDER_VARIANCE = 4.0  # unobserved, in observed variances, for each unit of excess wander
EARLY_WANDER_VARIANCE = 100.0  # the same in a young model, for the squared excess
MONOTONIC_FRACTION = 0.7  # of a counter's movement is upward, even with records out of order
ABSENCE_PER_SAMPLE = 50.0  # a field has vanished after so long an absence for each of its values
IMPUTED_FRACTION = 0.7  # of a typical coordinate's squared distance, which an imputed value lacks
VALUE_RESOLUTION = 0.4  # in scales, between the values kept for explanations: 15 cover ±3σ

# Encoder: categories
CUBE_SIDE = 3.0  # in scales: two random positions are about as far apart as a flag's two values
NOVELTY_PENALTY = 144.0  # (12σ)², for a value that has no position: beyond a radius at any width
ID_NOVELTY = 2.5  # the third new value in a row excludes a field, until its novelty is below 1

# Encoder: correlations
MIN_SHRINKAGE = 0.005  # no direction is stretched more than fourteenfold
MIN_VARIANCE = 0.1  # the correlations of rare flags are mostly chance, and are scaled down
FULL_WEIGHT_Z_SCORE = 2.0  # further samples count for less, and do not widen the covariance
PARENT_SIGNIFICANCE = 3.0  # a parent must explain this × ln(width) / rows; chance explains 2

# Spheres
NARROW_GAMMA = 48.0  # times the total variance
UNWHITENED_GAMMA = 12.0
NARROW_RANK_WEIGHT = 1.2  # on a boundary's z-score, in the order of inliers; a ball's is 1
UNWHITENED_RANK_WEIGHT = 1.5
BOX_RANK_WEIGHT = 0.8

# Calibrator
TARGET_FRACTION = 0.75  # of `alert_rate`, which is a bound; novelty penalties get the rest
BOUNDARY_FRACTION = 0.33  # of the target for each boundary, since they often agree
MIN_SIGMA = 0.1  # in scales: constant or discrete data has no spread of distances
LEARNING_RATE_GAIN = 4.0  # over a cumulative mean, to keep up with a geometry that is settling
FEEDBACK_STEP = 0.04  # in z-score, for each alert
MIN_CORRECTION = -0.25  # in z-score: the feedback can about double the rate
PROBE_PERIOD = 4  # calibrations, while a filter may be hiding the tail
GAP_WIDTH = 2.3  # in scales and in z-score, between the data's tail and distant outliers
MAX_GAP_DENSITY = 0.2  # the mass in a gap, over the mass beyond it; a smooth tail has over 1
MODE_FRACTION = 0.04  # distant samples that are more frequent than this are a mode of the data
SCATTER_FACTOR = 3.0  # on that fraction: up for scattered samples, and down for a tight cluster

# Alarm
CHANCE_RATE = 0.05  # of outliers without a fault: above `alert_rate`, since they come in clusters
ALARM_THRESHOLD = 7.0  # of the CUSUM: the third outlier in a row
MAX_CUSUM = 25.0  # an alarm ends some thirty normal samples after its last outlier
GRAZING_MARGIN = 0.35  # of the limit: an outlier this close to each radius is the data's own tail
DRIFT_THRESHOLD = 5.0  # in scales: further than clipped outliers can pull a recent mean
