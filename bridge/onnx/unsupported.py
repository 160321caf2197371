"""The operators that are deliberately unsupported, each with a hint for the user."""

_STRING_OPS = "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
_TRAINING_OPS = "Adagrad Adam Gradient Momentum"
_ML_OPS = """
    ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer
    LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier
    SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap
"""

UNSUPPORTED_OPS_BY_HINT = {
    "Text is not processed: prepare it before the model, and feed numbers.": _STRING_OPS.split(),
    "Decode images before the model, and feed the pixels.": ["ImageDecoder"],
    "Training is not supported: export the model for inference.": [
        f"ai.onnx.preview.training.{op}" for op in _TRAINING_OPS.split()
    ],
    "Classical machine learning (ai.onnx.ml) is not supported: run it in ONNX Runtime.": [
        f"ai.onnx.ml.{op}" for op in _ML_OPS.split()
    ],
}
