//! Types that are stored as strings.

/// Stores a type as the string that its `Display` and `FromStr` agree on.
macro_rules! stored_as_text {
    ($type:ty, $schema:tt) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$crate::Name as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

pub(crate) use stored_as_text;

/// Declares enums that are stored by their variants' names. The first is the default, and sorts first.
macro_rules! named_states {
    ($($name:ident { $first:ident $(, $variant:ident)* })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
            pub enum $name {
                #[default]
                $first
                $(, $variant)*
            }

            impl $name {
                pub const ALL: &[Self] = &[Self::$first $(, Self::$variant)*];
            }

            impl std::fmt::Display for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.pad(match self { Self::$first => stringify!($first) $(, Self::$variant => stringify!($variant))* })
                }
            }
        )*
    };
}

pub(crate) use named_states;
