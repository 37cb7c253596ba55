from ._fev import FevModel as FevModel
from ._sktime import SktimeForecaster as SktimeForecaster
from ._statsforecast import StatsForecastModel as StatsForecastModel
